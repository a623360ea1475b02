#!lua flags=no-writes
-- One page of all the jobs, with as little work for each as can be.
--
-- ARGV: limit, the fields that are wanted (as one text), then what `scan_jobs` takes
-- Returns: where the walk goes on (empty at its end), the ids if they are wanted, the first lines
--          of the jobs as one text, and the items of a JSON array with each one's name or header
--include lib/scanning.lua

local PLAIN_NAME = '^%d*{"name":("[^"\\]*")'
local call, find, match, sub = redis.call, string.find, string.match, string.sub

local limit, wants_id, wants_name = tonumber(ARGV[1]), find(ARGV[2], 'id'), find(ARGV[2], 'name')
local ids, go_on, texts = scan_jobs(ARGV[3], {unpack(ARGV, 4)}, limit)
local found, lines, names = {}, {}, {}
local count, taken, bytes, most = 0, 0, 0, math.min(#ids, limit)
while taken < most and bytes < PAGE_BYTES do
  taken = taken + 1
  local id, text, body = ids[taken], texts[taken], nil
  if wants_name or text == false then
    body = call('HGET', BODIES, id) -- one at a time, since they may be large
    if body then bytes = bytes + #body end
  end
  if text == false then
    text = record_from_stamp(body)
  elseif not text then
    text = call('HGET', JOBS, id) or record_of_new(id)
  end
  if text then
    count = count + 1
    lines[count] = sub(text, 1, (find(text, '\n', 1, true)))
    if wants_id then found[count] = id end
    if wants_name then names[count] = match(body, PLAIN_NAME) or header_of(body) end
  end
end
return {go_on(taken), found, table.concat(lines), table.concat(names, ',')}

#!lua flags=no-writes
-- One page of the jobs on a path.
--
-- ARGV: limit, the parts that are wanted (as one text), the kind of walk, then what that takes
-- Returns: now, where the walk goes on (empty at its end), the ids, the first lines of their jobs
--          as one text, and a list for each part: headers, histories, payloads, results, progress
--include lib/integrity.lua
--include lib/scanning.lua

local limit = tonumber(ARGV[1])

-- Lua's own `<` follows the server's locale, and a sorted set does not.
local function is_after(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x > y end
  end
  return #a > #b
end

-- Each walk returns ids, a function that says how to go on after the first n of them, and any of
-- their jobs' texts that it has come by.
local walks = {}

function walks.scan(cursor)
  return scan_jobs(cursor, {unpack(ARGV, 5)}, limit)
end

-- Takes a set that is sorted by text, a pattern that finds the id in an entry, and the ends of a range.
function walks.range(name, pattern, to, from)
  local entries, ids = redis.call('ZRANGE', PREFIX .. name, from, to, 'BYLEX', 'LIMIT', 0, limit), {}
  for i = 1, #entries do ids[i] = string.match(entries[i], pattern) end
  return ids, function(n) return n == #ids and n < limit and {} or {'(' .. entries[n]} end
end

-- As `range`, in the index of failures.
function walks.failures(pattern, to, from)
  require_failure_index()
  return walks.range('failures', pattern, to, from)
end

-- The rank of the first job with this score for which `is_past` holds, or else of the next score's.
-- A cursor's job may have left, so its place is found by halving.
local function rank_of(key, position, is_past)
  local low = redis.call('ZCOUNT', key, '-inf', '(' .. position)
  local high = is_past and redis.call('ZCOUNT', key, '-inf', position) or low
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_past(redis.call('ZRANGE', key, middle, middle)[1]) then high = middle
    else low = middle + 1 end
  end
  return low
end

local function by_score(key, ids)
  return ids, function(n)
    return n == #ids and n < limit and {} or {redis.call('ZSCORE', key, ids[n]), ids[n]}
  end
end

-- Takes a state, the last score that is wanted, and the score and the id to go on after.
function walks.state(state, latest, position, id)
  local key = PREFIX .. state
  local start = rank_of(key, position, id and function(other) return is_after(other, id) end)
  local stop = math.min(start + limit, redis.call('ZCOUNT', key, '-inf', latest))
  return by_score(key, start < stop and redis.call('ZRANGE', key, start, stop - 1) or {})
end

-- Takes a state, and the score and the id to go on before.
function walks.latest(state, position, id)
  require_whole()
  local key = PREFIX .. state
  local before = rank_of(key, position, id and function(other) return not is_after(id, other) end)
  local start = redis.call('ZCARD', key) - before
  return by_score(key, redis.call('ZRANGE', key, start, start + limit - 1, 'REV'))
end

local function wants(part)
  return string.find(ARGV[2], part, 1, true)
end

local header, history, payload, result = wants('header'), wants('history'), wants('payload'), wants('result')
local progress = wants('progress')
local ids, go_on, texts = walks[ARGV[3]](ARGV[4], ARGV[5], ARGV[6], ARGV[7])
local found, lines, headers, histories, payloads, results, progresses = {}, {}, {}, {}, {}, {}, {}
local taken, bytes = 0, 0
while taken < #ids and #found < limit and bytes < PAGE_BYTES do
  taken = taken + 1
  local id = ids[taken]
  local text = texts and texts[taken] or redis.call('HGET', JOBS, id) or record_of_new(id)
  if text then
    local n, line_end = #found + 1, string.find(text, '\n', 1, true)
    found[n], lines[n] = id, string.sub(text, 1, line_end)
    if history then histories[n], bytes = string.sub(text, line_end + 1), bytes + #text - line_end end
    if header or payload then
      -- The whole body counts, since Redis cannot read a part of one.
      local body = redis.call('HGET', BODIES, id)
      local header_end = string.find(body, '\n', 1, true)
      if header then headers[n] = header_of(body) end
      if payload then payloads[n] = string.sub(body, header_end + 1) end
      bytes = bytes + #body
    end
    if result then
      results[n] = redis.call('HGET', RESULTS, id)
      bytes = bytes + #(results[n] or '')
    end
    if progress then progresses[n] = redis.call('HGET', PREFIX .. 'progress', id) end
  end
end
return {now, go_on(taken), found, table.concat(lines), headers, histories, payloads, results, progresses}

#!lua flags=no-writes
-- Read the next entries of journals.
--
-- ARGV: the most entries for each; then for each: an id, and the last number that the reader has
-- Returns: now, then for each: its length, and its next entries as stored; false for a lost one
--include lib/journal.lua

local pages, bytes = {now}, 0
for i = 2, #ARGV, 2 do
  local id, after, entries = ARGV[i], tonumber(ARGV[i + 1]), {}
  local length = journal_length(id)
  for number = after + 1, math.min(after + ARGV[1], length) do
    if bytes > PAGE_BYTES and #entries > 0 then break end
    entries[number - after] = redis.call('HGET', journal_of(id), digits(number))
    bytes = bytes + #(entries[number - after] or '')
  end
  pages[#pages + 1] = {length, entries}
end
return pages

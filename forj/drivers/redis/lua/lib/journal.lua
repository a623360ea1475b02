-- Jobs' journals. `sql/journal_table.py` does the same.
--   journals      hash: id -> the length of its journal
--   journal:<id>  hash: an entry's number -> its time, key and text, with spaces between them
--                       an entry's key -> its number
--                       "call <n>" -> the number of the nth call; `calls` counts those
--                       `urgent` -> the number of the last urgent entry
--                       `length` -> as in `journals`, so that the loss of either key shows
--include lib/entries.lua

local function journal_of(id)
  return PREFIX .. 'journal:' .. id
end

local function journal_length(id)
  local length = redis.call('HGET', PREFIX .. 'journals', id) or redis.call('HGET', journal_of(id), 'length')
  return tonumber(length or 0)
end

local function has_entry(id, key)
  return redis.call('HEXISTS', journal_of(id), key) == 1
end

-- Returns the new length.
local function add_entry(id, key, text, is_urgent)
  local journal, number = journal_of(id), digits(journal_length(id) + 1)
  redis.call('HSET', journal, number, NOW .. ' ' .. key .. ' ' .. text, key, number, 'length', number)
  redis.call('HSET', PREFIX .. 'journals', id, number)
  if is_urgent then redis.call('HSET', journal, 'urgent', number) end
  if starts_with(key, CALL) then
    redis.call('HSET', journal, 'call ' .. redis.call('HINCRBY', journal, 'calls', 1), number)
  end
  return tonumber(number)
end

-- The task has its own copy of the calls, since its job may be removed before it runs.
local function add_cancellation(id)
  local journal, texts = journal_of(id), {}
  for n = 1, tonumber(redis.call('HGET', journal, 'calls') or 0) do
    local entry = redis.call('HGET', journal, redis.call('HGET', journal, 'call ' .. n))
    texts[n] = string.match(entry, '^%d+ %S+ (.*)')
  end
  if #texts == 0 then return end
  local name = CANCELLATION .. NOW .. ' ' .. id
  redis.call('HSET', PREFIX .. 'relays', name, table.concat(texts, '\n'))
  add_task(name, 0)
end

-- Writes key-value entries and maintenance tasks.
--   chores    sorted set: a maintenance task's name, by when it is due
--   listed    sorted by text: the keys that start with LISTED. The entry LISTED itself counts
--             them, so that the loss of either Redis key shows.

local function starts_with(text, prefix)
  return string.sub(text, 1, #prefix) == prefix
end

local function set_listed(key, is_listed)
  local listed = PREFIX .. 'listed'
  local change = is_listed and redis.call('ZADD', listed, 0, key) or -redis.call('ZREM', listed, key)
  if change ~= 0 and redis.call('HINCRBY', ENTRIES, LISTED, change) == 0 then
    redis.call('HDEL', ENTRIES, LISTED)
  end
end

-- A false value deletes the entry.
local function set_entry(key, value, ttl)
  if starts_with(key, LISTED) then set_listed(key, value) end
  redis.call('ZREM', PREFIX .. 'expiries', key)
  if not value then return redis.call('HDEL', ENTRIES, key) end
  redis.call('HSET', ENTRIES, key, value)
  if ttl > 0 then redis.call('ZADD', PREFIX .. 'expiries', digits(now + ttl), key) end
end

local function add_task(name, wait)
  redis.call('ZADD', PREFIX .. 'chores', 'NX', digits(now + wait), name)
end

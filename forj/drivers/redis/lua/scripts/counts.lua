#!lua flags=no-writes
-- One page of what a queue counts or keeps beside its jobs.
--
-- ARGV: which of the functions below, a cursor (empty at first), then what that function takes
-- Returns: now, the next cursor (empty at the end), the items
--include lib/integrity.lua
--include lib/waits.lua

-- Visit a page of the distinct first words in a set that is sorted by text. "!" follows a space.
local function each_word(name, word, visit)
  for _ = 1, PAGE_SIZE do
    local from = word == '' and '-' or '[' .. word .. '!'
    local entry = redis.call('ZRANGE', PREFIX .. name, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not entry then return '' end
    word = string.match(entry, '^[^ ]*')
    visit(word)
  end
  return word
end

local function scan(command, name, cursor, pattern, visit)
  local page = redis.call(command, PREFIX .. name, cursor == '' and '0' or cursor, 'MATCH', pattern, 'COUNT', CHUNK_SIZE)
  for i = 1, #page[2], 2 do visit(page[2][i], page[2][i + 1]) end
  return page[1] == '0' and '' or page[1]
end

local function running_by_tenant()
  local running = {}
  for offset = 0, redis.call('ZCARD', PREFIX .. 'running') - 1, CHUNK_SIZE do
    local ids = redis.call('ZRANGE', PREFIX .. 'running', offset, offset + CHUNK_SIZE - 1)
    for _, job in ipairs(load(ids)) do
      if job then running[job.tenant] = (running[job.tenant] or 0) + 1 end
    end
  end
  return running
end

local counts, items = {}, {}

-- Takes a tenant (empty for all), then states. An item: tenant, fallen due, running, each counter.
function counts.tenants(cursor)
  local running = running_by_tenant()
  local function visit(tenant)
    local fields = {}
    for i = 4, #ARGV do fields[i - 3] = tenant .. ' ' .. ARGV[i] end
    local due = redis.call('ZLEXCOUNT', PREFIX .. 'due', '[' .. tenant .. ' ', '(' .. timed_entry(tenant, now + 1, ''))
    items[#items + 1] = {tenant, due, running[tenant] or 0, redis.call('HMGET', PREFIX .. 'tenants', unpack(fields))}
  end
  if ARGV[3] == '' then return each_word('newest', cursor, visit) end
  visit(ARGV[3])
  return ''
end

-- Takes tenants. An item: a tenant, and when the oldest job in its lanes became ready.
function counts.ready_since()
  local turns, priorities = PREFIX .. 'turns', {}
  repeat
    local from = string.format('[%02d', (priorities[#priorities] or -1) + 1)
    local entry = from ~= '[100' and redis.call('ZRANGE', turns, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    priorities[#priorities + 1] = entry and string.sub(entry, 1, 2) or nil
  until not entry
  for i = 3, #ARGV do
    local since = math.huge
    for _, priority in ipairs(priorities) do
      local lane = priority .. ARGV[i]
      since = earliest_ready(function(count)
        local ids = redis.call('ZRANGE', turns, '[' .. lane .. ' ', '(' .. lane .. '!', 'BYLEX', 'LIMIT', 0, count)
        for n, entry in ipairs(ids) do ids[n] = string.match(entry, '^%S* %d+ (.*)') end
        return ids
      end, since)
    end
    if since < math.huge then items[#items + 1] = {ARGV[i], since} end
  end
  return ''
end

function counts.holders(cursor)
  return scan('HSCAN', 'slots', cursor, '*', function(key, held) items[#items + 1] = {key, held} end)
end

local function count_waiters(key)
  return redis.call('ZLEXCOUNT', PREFIX .. 'waiters', '[' .. key .. ' ', '(' .. key .. '!')
end

-- Takes a key.
function counts.waiters_of()
  items[1] = count_waiters(ARGV[3])
  return ''
end

function counts.waiters(cursor)
  return each_word('waiters', cursor, function(key) items[#items + 1] = {key, count_waiters(key)} end)
end

-- An item is a `FailureCount`. For the entries, see lib/failures.lua.
local function count_failures(list, has_messages)
  local key, length_of = PREFIX .. 'failures', failure_index().length_of
  local from, to, pattern = '[' .. list .. ' ', '(' .. list .. '!', ' (%d+)\255(.*)'
  local last, id = string.match(redis.call('ZRANGEBYLEX', key, from, to, 'LIMIT', 0, 1)[1], pattern)
  local earliest = string.match(redis.call('ZREVRANGEBYLEX', key, to, from, 'LIMIT', 0, 1)[1], pattern)
  local digest = string.sub(list, 2)
  local messages = has_messages and length_of('r' .. digest) or 1
  items[#items + 1] = {digest, length_of(list), messages, 1e15 - earliest, 1e15 - last, id}
end

function counts.causes(cursor)
  require_failure_index()
  local list = 'c' .. cursor
  for _ = 1, PAGE_SIZE do
    local entry = redis.call('ZRANGEBYLEX', PREFIX .. 'failures', '[' .. list .. '!', '(d', 'LIMIT', 0, 1)[1]
    if not entry then return '' end
    list = string.match(entry, '^[^ ]*')
    count_failures(list, true)
  end
  return string.sub(list, 2)
end

-- Takes a cause and a limit. The cursor is the end of an entry, with a space in place of the 0xFF.
function counts.messages(cursor)
  require_failure_index()
  local list, limit = 'r' .. ARGV[3], tonumber(ARGV[4])
  local from = '(' .. list .. ' ' .. string.gsub(cursor, ' ', '\255')
  local entries = redis.call('ZRANGEBYLEX', PREFIX .. 'failures', from, '(' .. list .. '!', 'LIMIT', 0, limit + 1)
  for i = 1, math.min(#entries, limit) do count_failures('m' .. string.match(entries[i], '\255(.*)')) end
  return #entries > limit and string.gsub(string.sub(entries[limit], #list + 2), '\255', ' ') or ''
end

-- Takes a message's key.
function counts.message()
  require_failure_index()
  if failure_index().length_of('m' .. ARGV[3]) > 0 then count_failures('m' .. ARGV[3]) end
  return ''
end

function counts.refreshes(cursor)
  return scan('ZSCAN', 'chores', cursor, 'f/*', function(control, due_at)
    items[#items + 1] = {control, tonumber(due_at), get_entry(string.match(control, '(.*)='))}
  end)
end

return {now, counts[ARGV[1]](ARGV[2]), items}

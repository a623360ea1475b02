#!lua flags=no-writes
-- One page of what a queue counts or keeps beside its jobs.
--
-- ARGV: which of the functions below, a cursor (empty at first), then what that function takes
-- Returns: now, the next cursor (empty at the end), the items

-- Visit a page of the distinct first words in a set that is sorted by text. "!" follows a space.
local function each_word(name, word, visit)
  for _ = 1, PAGE do
    local from = word == '' and '-' or '[' .. word .. '!'
    local entry = redis.call('ZRANGE', PREFIX .. name, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not entry then return '' end
    word = string.match(entry, '^[^ ]*')
    visit(word)
  end
  return word
end

local function scan(command, name, cursor, pattern, visit)
  local page = redis.call(command, PREFIX .. name, cursor == '' and '0' or cursor, 'MATCH', pattern, 'COUNT', STEP)
  for i = 1, #page[2], 2 do visit(page[2][i], page[2][i + 1]) end
  return page[1] == '0' and '' or page[1]
end

local tallies, items = {}, {}

-- Takes a tenant (empty for all), then states. An item: tenant, fallen due, each state's count.
function tallies.tenants(cursor)
  local function visit(tenant)
    local fields = {}
    for i = 4, #ARGV do fields[i - 3] = tenant .. ' ' .. ARGV[i] end
    local due = redis.call('ZLEXCOUNT', PREFIX .. 'due', '[' .. tenant .. ' ', '(' .. timed_entry(tenant, now + 1, ''))
    items[#items + 1] = {tenant, due, redis.call('HMGET', TENANTS, unpack(fields))}
  end
  if ARGV[3] == '' then return each_word('newest', cursor, visit) end
  visit(ARGV[3])
  return ''
end

function tallies.holders(cursor)
  return scan('HSCAN', 'slots', cursor, '*', function(key, held) items[#items + 1] = {key, held} end)
end

function tallies.waiters(cursor)
  return each_word('waiters', cursor, function(key)
    items[#items + 1] = {key, redis.call('ZLEXCOUNT', PREFIX .. 'waiters', '[' .. key .. ' ', '(' .. key .. '!')}
  end)
end

function tallies.refreshes(cursor)
  return scan('ZSCAN', 'chores', cursor, 'f/*', function(term, due_at)
    items[#items + 1] = {term, tonumber(due_at), note(string.match(term, '(.*)='))}
  end)
end

return {now, tallies[ARGV[1]](ARGV[2]), items}

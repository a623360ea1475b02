-- Tenants' turns: which ready jobs go next. `sql/turns.py` does the same.
--
-- A lane is the jobs of one tenant and one priority. In a set that is sorted by text, their entries
-- (see `lane_entry`) lie together, so one seek finds the next lane, however many there are.
--
-- The waiting jobs that take turns are in the set "turns". Those that do not are one more lane: they
-- are the ones in "waiting" whose scores are below LANED.

-- The ids of the next jobs, and their entries: each without its `prefix`, which all of them have.
-- `served(priority)` gives the tenant that had the last turn, if any. A first turn is `turn_size` jobs.
local function in_turn(name, prefix, count, served, turn_size)
  turn_size = turn_size or 1
  local set, ids, entries, after_prefix = PREFIX .. name, {}, {}, #prefix + 1
  local has_plain_lane = name == 'turns'

  -- A lane is where to go on from, and where it ends.
  local function read(lane, most)
    if not lane.is_plain then
      return redis.call('ZRANGE', set, lane.from, lane.to, 'BYLEX', 'LIMIT', 0, most)
    end
    local found = redis.call('ZRANGE', PREFIX .. 'waiting', lane.from, lane.to, 'BYSCORE', 'LIMIT', lane.taken, most)
    for i, id in ipairs(found) do found[i] = lane.priority .. ' 0 ' .. id end
    return found
  end

  -- Returns the entry's priority and tenant.
  local function take(entry)
    local lane, id = string.match(entry, '^(%S*) %d+ (.*)', after_prefix)
    local n = #ids + 1
    ids[n], entries[n] = id, prefix == '' and entry or string.sub(entry, after_prefix)
    return lane
  end

  local function first_priority_from(least)
    local entry = redis.call('ZRANGE', set, string.format('[%s%02d', prefix, least), '(' .. prefix .. ':', 'BYLEX', 'LIMIT', 0, 1)[1]
    local score = has_plain_lane
      and redis.call('ZRANGE', PREFIX .. 'waiting', digits(least * 1e13), '(' .. LANED, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    local plain = score and math.floor(score / 1e13) or 100
    return math.min(entry and tonumber(string.sub(entry, after_prefix, after_prefix + 1)) or 100, plain), plain
  end

  local number = 0
  while #ids < count and number < 100 do
    local plain
    number, plain = first_priority_from(number)
    if number == 100 then break end
    local priority, lanes = string.format('%02d', number), {}
    local base, opening = prefix .. priority, '(' .. prefix

    -- Give each lane in a range its first turn. "!" is the character after a space.
    local function walk(from, to)
      while #ids < count do
        local found = redis.call('ZRANGEBYLEX', set, from, to, 'LIMIT', 0, math.min(turn_size, count - #ids))
        if not found[1] then return end
        local lane, last = take(found[1]), found[1]
        local start = prefix .. lane .. ' '
        for i = 2, #found do
          if string.sub(found[i], 1, #start) ~= start then break end
          last = found[i]
          take(last)
        end
        from = opening .. lane .. '!'
        lanes[#lanes + 1] = {last = last, to = from}
      end
    end
    local last = served(priority)
    local edge = last and base .. last .. '!' or base
    walk('[' .. edge, '(' .. base .. '\255')
    if plain == number and #ids < count then
      local lane = {is_plain = true, priority = priority, taken = 0}
      lane.from, lane.to = digits(number * 1e13), '(' .. digits((number + 1) * 1e13)
      local found = read(lane, math.min(turn_size, count - #ids))
      for _, entry in ipairs(found) do take(entry) end
      lanes[#lanes + 1], lane.taken = lane, #found
    end
    walk('[' .. base, '(' .. edge)

    -- There are fewer lanes than jobs wanted, so go round again, several rounds at a read.
    while #ids < count and #lanes > 0 do
      local rounds, found, longer = math.ceil((count - #ids) / #lanes), {}, {}
      for i, lane in ipairs(lanes) do
        if not lane.is_plain then lane.from = '(' .. lane.last end
        found[i] = read(lane, rounds)
        lane.last, lane.taken = found[i][rounds], (lane.taken or 0) + rounds
        if lane.last then longer[#longer + 1] = lane end
      end
      for round = 1, rounds do
        for i = 1, #lanes do
          if #ids < count and found[i][round] then take(found[i][round]) end
        end
      end
      lanes = longer
    end
    number = number + 1
  end
  return ids, entries
end

-- Whether any tenant has a waiting job. If none has, the first in "waiting" go next.
local function has_lanes()
  return redis.call('EXISTS', PREFIX .. 'turns') == 1
end

local function waiting_in_turn(count, turn_size)
  local function served(priority) return redis.call('HGET', META, 'turn' .. priority) end
  return in_turn('turns', '', count, served, turn_size)
end

-- Record which tenant had the last turn, given its job's entry.
local function end_turn(entry)
  local priority, tenant = string.match(entry, '^(..)(%S*)')
  redis.call('HSET', META, 'turn' .. priority, tenant)
end

-- The rules that others extend, as in rule.py and limits.py in `sql/controls/`.
--   slots     hash: a limit's key -> its holders, while it has any

local function extend(base)
  return setmetatable({}, {__index = base})
end

local function nothing() end

local Rule = {
  admit = nothing, hold_back = nothing, start = nothing, moved = nothing, forget = nothing,
  expedited = nothing, repeated = nothing,
  -- (control, job, body, labels, flush), which also does what `absorbed` does in SQL. It may set
  -- the job's `later_body` and `later_labels`, which are then stored in place of its own.
  absorb = nothing,
  next_waiters = waiters_of, -- (key, count): the entries of those that `wake` is to make ready
  on_timer = function() return 0 end,
  is_in_use = nothing, -- what its maintenance task tells the worker
  finish_task = function(control, again_in) return again_in end,
  -- Redis needs four more. It cannot roll a script back, and it can lose keys to eviction.
  withdraw = nothing, -- (control, job): undo `admit` and `stored`
  repair_entry = nothing, -- (key, value): mend a key-value entry whose key has this kind
  recount = nothing, -- (control): a repair has cleared the slots, and a running job has this
  restore = nothing, -- (control, job): a repair has cleared the lines, and has met this job
}

function Rule.stored(control, job)
  if job.state == 'waiting' then control.rule.hold_back(control, job) end
end

-- For a control that a newer build has stored. Its job must neither run nor wait for ever.
local UnknownRule = extend(Rule)
UnknownRule.is_unknown = true

function UnknownRule.hold_back(control, job)
  fail(job, 'failed', UNKNOWN_CONTROL_ERROR)
  return true
end

-- Parks a job while its limit has no room. A rule that extends it gives `room(limit, enqueued_at)`.
local LimitRule = extend(Rule)

local function has_waiters(limit)
  return #waiters_of(limit.key, 1) > 0
end

function LimitRule.hold_back(limit, job)
  if limit.rule.room(limit, job.enqueued_at) > 0 then return false end
  park(job, limit.key)
  return true
end

-- A job may be woken for this key, and then be cancelled, or be parked by another limit. The room
-- that it did not use goes to the next waiter.
function LimitRule.moved(limit, job, from_state, to_wake)
  if (from_state == 'waiting' or from_state == 'suspect') and limit.rule.room(limit, job.enqueued_at) > 0 then
    to_wake[limit.key] = (to_wake[limit.key] or 0) + 1
  end
end

-- A shared limit's key-value entry "<key>/turn<priority>" is "@" and the tenant that it woke last.
function LimitRule.next_waiters(key, count)
  if not is_shared(key) then return waiters_of(key, count) end
  local function served(priority)
    local entry = get_entry(key .. '/turn' .. priority)
    return entry and string.sub(entry, 2)
  end
  local _, entries = in_turn('waiters', key .. ' ', count, served)
  if #entries > 0 then
    local priority, tenant = string.match(entries[#entries], '^(..)(%S*)')
    set_entry(key .. '/turn' .. priority, '@' .. tenant, TURN_TTL)
  end
  for i = 1, #entries do entries[i] = key .. ' ' .. entries[i] end
  return entries
end

function LimitRule.on_timer(limit, budget)
  local room = limit.rule.room(limit, 0)
  local woken = wake({[limit.key] = math.min(room, budget)})
  if woken < room and has_waiters(limit) then set_timer(limit, now) end -- the budget ran out
  return woken
end

-- For a limit whose size comes with each job, as `DeclaredSizeRule` in SQL.
local function revision(limit)
  local size, revised_at = string.match(get_entry(limit.key) or '', '(%d+) (%d+)')
  return tonumber(size), tonumber(revised_at) or -1
end

local function declared_size(limit, enqueued_at)
  local size, revised_at = revision(limit)
  return size and tonumber(enqueued_at) <= revised_at and size or limit.number
end

-- Compare a job's size with the first waiter's. Returns whether that waiter's has risen.
local function revise(limit, job)
  local entry = waiters_of(limit.key, 1)[1]
  local waiter = entry and load({waiter_id(limit.key, entry)})[1]
  for _, theirs in ipairs(waiter and controls_of(waiter) or {}) do
    if theirs.key == limit.key and theirs.number ~= limit.number then
      local at, size, their_at = tonumber(job.enqueued_at), limit.number, tonumber(waiter.enqueued_at)
      if their_at > at or (their_at == at and theirs.number > size) then
        at, size = their_at, theirs.number
      end
      if select(2, revision(limit)) >= at then return false end
      local old_size = declared_size(theirs, their_at)
      set_entry(limit.key, digits(size) .. ' ' .. digits(at), REVISION_TTL)
      return size > old_size
    end
  end
end

local compared = {}
local function stored_with_size(limit, job)
  if not compared[limit.text] then
    compared[limit.text] = true
    if revise(limit, job) then -- the room is for the oldest waiters, so this job goes behind them
      set_timer(limit, now)
      wake_workers()
      if job.state == 'waiting' then park(job, limit.key) end
    end
  end
  Rule.stored(limit, job)
end

-- A job holds a slot for as long as it runs. A rule that extends it gives `size(limit, enqueued_at)`.
local SlotRule = extend(LimitRule)

local function held(limit)
  return tonumber(redis.call('HGET', PREFIX .. 'slots', limit.key)) or 0
end

function SlotRule.room(limit, enqueued_at)
  return limit.rule.size(limit, enqueued_at) - held(limit)
end

function SlotRule.start(limit)
  redis.call('HINCRBY', PREFIX .. 'slots', limit.key, 1)
end

SlotRule.recount = SlotRule.start

function SlotRule.moved(limit, job, from_state, to_wake)
  if from_state ~= 'running' then return LimitRule.moved(limit, job, from_state, to_wake) end
  local key = limit.key
  local holders = redis.call('HINCRBY', PREFIX .. 'slots', key, -1)
  if holders <= 0 then redis.call('HDEL', PREFIX .. 'slots', key) end
  local room = limit.rule.size(limit, job.enqueued_at) - math.max(holders, 0)
  to_wake[key] = math.max((to_wake[key] or 0) + 1, math.min(room, MOST_WOKEN))
end

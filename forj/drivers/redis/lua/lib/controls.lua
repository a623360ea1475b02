-- Enforces jobs' controls, with one rule for each kind, as `sql/controls/` does. The hooks of a
-- rule are described there, in rule.py. These keys are shared by all rules:
--   waiters   sorted by text: key, rank and id of each parked job
--   timers    sorted set: a control, by when to look at it again
--
-- A rule may call whatever this file defines above `rules`, and what the files in lib/ that it
-- includes define.
--include lib/entries.lua
--include lib/journal.lua
--include lib/transitions.lua
--include lib/turns.lua

local expired = {} -- the ids of the jobs that have expired in this script
local controls_of, rules, save -- which are defined below

-- Does nothing if the control's timer is already set for sooner. Returns whether it has changed.
local function set_timer(control, due_at)
  return redis.call('ZADD', PREFIX .. 'timers', 'LT', 'CH', digits(due_at), control.text) == 1
end

-- The ends of a key's range in a set that is sorted by text. "!" is the character after a space.
local function range_of(key)
  return '[' .. key .. ' ', '(' .. key .. '!'
end

-- Tenants take turns at a limit that they share, so its waiters stand in lanes.
local function is_shared(key)
  return string.find(key, '/*/', 1, true)
end

local function waiter_entry(key, job)
  return key .. ' ' .. (is_shared(key) and lane_entry(job) or job.rank .. ' ' .. job.id)
end

local function waiter_id(key, entry)
  return string.match(entry, is_shared(key) and '^%S* %d+ (.*)' or '^%d+ (.*)', #key + 2)
end

local function rule_of(key)
  return rules()[string.match(key, '^[^/]*')]
end

local function waiters_of(key, count)
  if count <= 0 then return {} end
  local from, to = range_of(key)
  return redis.call('ZRANGE', PREFIX .. 'waiters', from, to, 'BYLEX', 'LIMIT', 0, count)
end

-- Make the first waiters of each key ready, as many as `counts` says. Returns how many there were.
local function wake(counts)
  local total, entries, ids = 0, {}, {}
  local function flush()
    if #ids == 0 then return end
    redis.call('ZREM', PREFIX .. 'waiters', unpack(entries))
    local jobs = load(ids)
    for _, job in ipairs(jobs) do make_ready(job, job.changed_at) end
    write(jobs)
    total, entries, ids = total + #ids, {}, {}
  end
  for key, count in pairs(counts) do
    if #ids + count > CHUNK_SIZE then flush() end
    for _, entry in ipairs(rule_of(key).next_waiters(key, count)) do
      entries[#entries + 1], ids[#ids + 1] = entry, waiter_id(key, entry)
    end
  end
  flush()
  return total
end

-- The rules, by kind. A script makes its functions anew at each run, so these wait until needed.
local made_rules
function rules()
  if made_rules then return made_rules end
  local RULES = {}
--include lib/rule.lua
--include lib/lines.lua
--include-apart controls/*.lua
  made_rules = setmetatable(RULES, {__index = function() return UnknownRule end})
  return RULES
end

local function decode_control(text)
  local key, number = string.match(text, '^(.*)=(%d+)$')
  return {text = text, key = key, number = tonumber(number), rule = rule_of(key)}
end

local decoded = {}
function controls_of(job)
  local controls = decoded[job.controls]
  if not controls then
    controls = {}
    for text in string.gmatch(job.controls, '[^,]+') do controls[#controls + 1] = decode_control(text) end
    decoded[job.controls] = controls
  end
  return controls
end

-- The id of a job that makes this one a duplicate, or nil. `unsaved` has the ids of the jobs that
-- this script has yet to write.
local function admit(job, unsaved)
  for _, control in ipairs(controls_of(job)) do
    local other = control.rule.admit(control, job, unsaved)
    if other then return other end
  end
end

-- The id of a stored job that has taken this one's body, or nil. `flush` writes the unsaved jobs.
local function absorb(job, body, labels, flush)
  for _, control in ipairs(controls_of(job)) do
    local other = control.rule.absorb(control, job, body, labels, flush)
    if other then return other end
  end
end

local function stored(job)
  for _, control in ipairs(controls_of(job)) do control.rule.stored(control, job) end
end

-- Call it before failed jobs are removed.
local function forget(jobs)
  local to_wake = {}
  for _, job in ipairs(jobs) do
    for _, control in ipairs(controls_of(job)) do control.rule.forget(control, job, to_wake) end
  end
  wake(to_wake)
end

-- Undo `admit` and `stored`, for a job that could not be stored after all.
local function withdraw(job)
  for _, control in ipairs(controls_of(job)) do control.rule.withdraw(control, job) end
  if job.state == 'parked' then redis.pcall('ZREM', PREFIX .. 'waiters', waiter_entry(job.token, job)) end
end

local function refuse_unknown(text)
  for _, control in ipairs(controls_of({controls = text})) do
    if control.rule.is_unknown then error({err = 'UNKNOWNCONTROL ' .. control.key}) end
  end
end

local function hold_back(job)
  for _, control in ipairs(controls_of(job)) do
    if control.rule.hold_back(control, job) then return true end
  end
  return false
end

-- Take what the job needs in order to run. If it is held back, it takes nothing.
local function start_controls(job)
  if hold_back(job) then return false end
  for _, control in ipairs(controls_of(job)) do control.rule.start(control, job) end
  return true
end

-- The job's claim never reached its worker, which asks again. Returns whether it may still run.
local function repeat_controls(job)
  for _, control in ipairs(controls_of(job)) do control.rule.repeated(control, job) end
  return job.state == 'running'
end

-- Write jobs, and do what their changes of state mean for the others.
function save(jobs)
  local to_wake = {}
  for i = 1, #jobs do
    local job = jobs[i]
    local from_state, state = job.stored_state, job.state
    if state == 'cancelled' and job.history ~= '' then add_cancellation(job.id) end
    local may_matter = job.controls ~= '' or state == 'parked' or from_state == 'parked'
    if may_matter and from_state ~= state and state ~= 'running' then
      if from_state == 'parked' then
        redis.call('ZREM', PREFIX .. 'waiters', waiter_entry(job.stored_token, job))
      elseif state == 'parked' then
        redis.call('ZADD', PREFIX .. 'waiters', 0, waiter_entry(job.token, job))
      end
      for _, control in ipairs(controls_of(job)) do control.rule.moved(control, job, from_state, to_wake) end
    end
  end
  write(jobs)
  if next(to_wake) then wake(to_wake) end
end

local function run_timers()
  local budget = CHUNK_SIZE
  while budget > 0 do
    local text = first('timers', 1, NOW)[1]
    if not text then return end
    redis.call('ZREM', PREFIX .. 'timers', text)
    local control = decode_control(text)
    budget = budget - math.max(control.rule.on_timer(control, budget), 1)
  end
end

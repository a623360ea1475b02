-- Unique jobs. `UniqueKey`, in core/controls/unique.py, says which key-value entries they hold.
-- A control's number is its window in milliseconds, or 0 if it has none. Redis may have evicted the
-- job that an entry names, so the rule checks that the job exists before it trusts the entry.

local Unique = extend(Rule)
RULES.u = Unique

local function started_key(unique)
  return unique.key .. '/started'
end

-- Delete an entry if it is this job's, and return whether it was.
local function release(key, job)
  local is_held = get_entry(key) == job.id
  if is_held then set_entry(key, false) end
  return is_held
end

function Unique.admit(unique, job, unsaved)
  local holder = get_entry(unique.key)
  if unique.number == 0 then
    if holder and not unsaved[holder] and redis.call('HEXISTS', JOBS, holder) == 0 then holder = false end
    local started_id = not holder and get_entry(started_key(unique))
    local started = started_id and load({started_id})[1]
    if started and started.state ~= 'running' then holder = started_id end -- it will start again
  end
  if not holder then set_entry(unique.key, job.id, unique.number) end
  return holder ~= job.id and holder
end

function Unique.withdraw(unique)
  redis.pcall('HDEL', ENTRIES, unique.key)
end

function Unique.hold_back(unique, job)
  local started = unique.number == 0 and get_entry(started_key(unique))
  if not started or started == job.id or redis.call('HEXISTS', JOBS, started) == 0 then return false end
  park(job, unique.key)
  return true
end

function Unique.start(unique, job)
  if unique.number > 0 then return end
  release(unique.key, job)
  set_entry(started_key(unique), job.id, 0)
end

function Unique.moved(unique, job, from_state, to_wake)
  if unique.number > 0 or not has_ended(job) then return end
  release(unique.key, job)
  if release(started_key(unique), job) then to_wake[unique.key] = 1 end
end

function Unique.repair_entry(key, holder_id)
  if redis.call('ZSCORE', PREFIX .. 'expiries', key) then return end -- a window ends by itself
  local holder = load({holder_id})[1]
  if not holder or has_ended(holder) then return set_entry(key, false) end
  -- A job that has been restored has lost its controls, and must still free its key when it ends.
  local text = string.match(key, '^u/[^/]*') .. '=0'
  if not string.find(holder.controls, text, 1, true) then
    holder.controls = holder.controls == '' and text or holder.controls .. ',' .. text
    redis.call('HSET', JOBS, holder.id, encode(holder))
  end
end

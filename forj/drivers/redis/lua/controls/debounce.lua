-- Debounced jobs, as `sql/controls/debounce.py` describes. A control's number is its quiet time, or
-- 0 for a resend. Its key's entry is "<quiet_at> <made_at> <job id>", of the latest dispatch.

local Debounce = extend(LineRule)
RULES.d = Debounce

function Debounce.latest_dispatch(control)
  return string.match(get_entry(control.key) or '', '^(%d+) (%S*) (.*)')
end

local function set_latest_dispatch(control, new, holder_id)
  local ttl = control.number + LATEST_TTL
  for _, each in ipairs(controls_of(new)) do
    if each.key == 'x' then ttl = ttl + each.number end
  end
  local made_at = string.sub(new.id, 1, ID_TIME_LENGTH)
  set_entry(control.key, digits(now + control.number) .. ' ' .. made_at .. ' ' .. holder_id, ttl)
end

local function take_resend(control, new, flush)
  local _, made_at, later_id = Debounce.latest_dispatch(control)
  if not made_at or made_at <= string.sub(new.id, 1, ID_TIME_LENGTH) then
    return set_latest_dispatch(control, new, new.id)
  end
  flush() -- since that job may have come in this same push
  local later = load({later_id})[1]
  if later and later.state ~= 'cancelled' then
    new.later_body = redis.call('HGET', BODIES, later_id)
    new.later_labels = redis.call('HGET', PREFIX .. 'labelled', later_id) or ''
  end
end

function Debounce.expedited(control, job)
  local quiet_at, made_at, id = Debounce.latest_dispatch(control)
  if id == job.id and tonumber(quiet_at) > now then
    set_entry(control.key, NOW .. ' ' .. made_at .. ' ' .. id, LATEST_TTL)
  end
end

function Debounce.absorb(control, new, body, labels, flush)
  if control.number == 0 then
    take_resend(control, new, flush)
    return
  end
  local id, place = end_of_line(control.key, true)
  local job
  if id and place ~= FRONT then
    flush() -- since that job may have come in this same push
    job = load({id})[1]
  end
  set_latest_dispatch(control, new, job and id or new.id)
  if not job then return end
  redis.call('HSET', BODIES, id, body)
  remove_labels({id})
  if labels ~= '' then add_labels({id, labels}) end

  local due_at, max_wait = now + control.number, tonumber(string.match(control.key, '^d/(%d+)'))
  if max_wait > 0 then due_at = math.min(due_at, job.enqueued_at + max_wait) end
  if due_at > now then
    -- A tenant's index of due times changes only with the state, so its old entry goes first.
    if job.tenant ~= '' then redis.call('ZREM', PREFIX .. 'due', timed_entry(job.tenant, job.due_at, id)) end
    postpone(job, due_at)
    if job.tenant ~= '' then add_entries('due', {timed_entry(job.tenant, job.due_at, id)}) end
    save({job})
  end
  return id
end

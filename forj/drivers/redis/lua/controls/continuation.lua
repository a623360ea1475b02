-- Records a continuation when a step of a chain, a batch or a workflow ends.
--   relays    hash: the task's name -> header, newline, result

local Continuation = extend(Rule)
RULES.relay = Continuation

-- The task has its own copy of the header and the result, so retention may take the job. For its
-- name, see `continuation_name` in protocol/tasks.py.
function Continuation.add(job, name)
  local stamp, result = '', redis.call('HGET', RESULTS, job.id) or ''
  if job.state ~= 'succeeded' then
    stamp, result = ':' .. NOW .. '.' .. #job.history, select(2, split_history(job.history))
  end
  name = name or job.state .. stamp .. ' ' .. job.id
  redis.call('HSETNX', PREFIX .. 'relays', name, header_of(redis.call('HGET', BODIES, job.id)) .. '\n' .. result)
  add_task(name, 0)
end

function Continuation.moved(control, job)
  if has_ended(job) then Continuation.add(job) end
end

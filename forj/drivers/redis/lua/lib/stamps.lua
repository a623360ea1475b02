-- Reads the stamps of new jobs, which have no record until they first move: see push.lua.

-- The record that a body's stamp stands for, or nil.
local function record_from_stamp(body)
  local rank, at = stamp_of(body)
  return rank and 'waiting ' .. rank .. ' ' .. at .. ' ' .. at .. ' ' .. at .. ' 0 0 0 0  \n'
end

-- The same for a job that has no record. A stamp stays, so it counts only while its job waits.
local function record_of_new(id)
  return redis.call('ZSCORE', PREFIX .. 'waiting', id) and record_from_stamp(redis.call('HGET', BODIES, id))
end

-- After an error halfway through storing new jobs, remove what can be removed of them, and raise it
-- again. Redis undoes nothing, and a record with no place in line would never run, yet take its id.
local function undo_insert(ids, problem)
  pcall(unindex, ids)
  for _, name in ipairs({'jobs', 'bodies'}) do redis.pcall('HDEL', PREFIX .. name, unpack(ids)) end
  for _, name in ipairs({'waiting', 'delayed', 'parked'}) do
    redis.pcall('ZREM', PREFIX .. name, unpack(ids))
  end
  error(type(problem) == 'table' and problem or {err = problem})
end

-- The index of failed jobs. drivers/causes.py says what a cause and a message are.
--   failures    sorted by text. Each job stands in up to four lists: a letter for the kind of list
--               (c: cause, m: message, n: name, t: tenant) and its key, a space, the time of the
--               failure counted backwards, 0xFF, and the id. Each message has one more entry:
--               "r" and its cause, a space, its number of jobs counted backwards, 0xFF, its key.
--   failure_of  hash: id -> the time of the failure, and the job's lists, with spaces between them
-- A list's length is its count, so there is no counter to keep in step.

local FAILURES, FAILURE_OF = PREFIX .. 'failures', PREFIX .. 'failure_of'

local function digest(text)
  return string.sub(redis.sha1hex(text), 1, 16)
end

-- A text in a line of JSON, with its escapes as they are.
local function text_of(field, line)
  local from = string.match(line, '"' .. field .. '": ?"()')
  local at = from
  while at do
    at = string.find(line, '["\\]', at)
    if at and string.sub(line, at, at) == '"' then return string.sub(line, from, at - 1) end
    at = at and at + 2
  end
  return ''
end

local function lists_of(job)
  local name = text_of('name', header_of(redis.call('HGET', BODIES, job.id) or ''))
  local last_line = string.sub(job.history, string.match(job.history, '^.*\n()[^\n]') or 1)
  local message, error_type = text_of('error', last_line), text_of('error_type', last_line)
  if error_type == '' then error_type = string.match(message, '^[^:]*') end
  local cause = digest(name .. '\n' .. error_type .. '\n' .. text_of('raised_in', last_line))
  local lists = 'c' .. cause .. ' m' .. digest(cause .. '\n' .. message) .. ' n' .. digest(name)
  return job.tenant == '' and lists or lists .. ' t' .. job.tenant
end

local function length_of(list)
  return redis.call('ZLEXCOUNT', FAILURES, '[' .. list .. ' ', '(' .. list .. '!')
end

-- `stored` has values of `failure_of`, by id. `step` is 1 to add those jobs, and -1 to remove them.
local function change(stored, step)
  local entries, causes, changes = {}, {}, {}
  for id, text in pairs(stored) do
    local failed_at, cause, message = string.match(text, '^(%d+) c(%x+) m(%x+)')
    for list in string.gmatch(text, ' (%S+)') do
      entries[#entries + 1] = timed_entry(list, 1e15 - failed_at, id)
    end
    causes[message], changes[message] = cause, (changes[message] or 0) + step
  end
  local added, removed = step > 0 and entries or {}, step < 0 and entries or {}
  for message, cause in pairs(causes) do
    local before = length_of('m' .. message)
    local after = before + changes[message]
    if before > 0 then removed[#removed + 1] = timed_entry('r' .. cause, 1e15 - before, message) end
    if after > 0 then added[#added + 1] = timed_entry('r' .. cause, 1e15 - after, message) end
  end
  call_with('ZREM', FAILURES, removed)
  add_entries('failures', added)
end

local failures = {length_of = length_of}

-- It passes over the jobs that have not failed, and those that it has already.
function failures.add(jobs)
  local stored = {}
  for _, job in ipairs(jobs) do
    local text = job and job.state == 'failed' and job.changed_at .. ' ' .. lists_of(job)
    if text and redis.call('HSETNX', FAILURE_OF, job.id, text) == 1 then stored[job.id] = text end
  end
  change(stored, 1)
end

function failures.remove(ids)
  local stored = {}
  for i, text in ipairs(redis.call('HMGET', FAILURE_OF, unpack(ids))) do stored[ids[i]] = text or nil end
  redis.call('HDEL', FAILURE_OF, unpack(ids))
  change(stored, -1)
end

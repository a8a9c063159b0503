-- wrk's half of `Load` in calls.py: send the prepared requests in turn, and check each reply against its request's id.
local threads, calls, turn = {}, {}, 0
right, wrong, example = 0, 0, ""

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local start = "POST /mcp HTTP/1.1\r\nHost: " .. wrk.host .. ":" .. wrk.port .. "\r\n"
  for proof, size, rest in assert(io.open(args[1], "rb")):read("*a"):gmatch("(%Z*)%z(%Z*)%z(%Z*)%z") do
    calls[#calls + 1] = { proof = proof, size = tonumber(size), request = start .. rest }
  end
  turn = tonumber(args[2])
end

function request()
  turn = turn % #calls + 1
  return calls[turn].request
end

function response(status, _, body)
  body = body or ""
  -- The envelope's id comes before or after the result.
  local call = calls[tonumber(body:sub(1, 40):match('"id":(%d+)') or body:sub(-40):match('"id":(%d+)'))]
  if status == 200 and call and #body >= call.size and body:find(call.proof, 1, true) then
    right = right + 1
  else
    wrong, example = wrong + 1, body:sub(1, 300)
  end
end

function done(summary)
  local thread, errors = threads[1], summary.errors
  local failed = thread:get("wrong") + errors.connect + errors.read + errors.write
  print(("CHECKED %d %d %f %s"):format(thread:get("right"), failed, summary.duration / 1e6, thread:get("example")))
end

-- Gives a shelf the sale's pause and line, and opens it if it has caught up with the ledger.
-- KEYS: shelf
-- ARGV: epoch, the ledger's last entry, the server seen before that was read, a fresh generation,
--       pause, the line's version, the line, milliseconds for which the shelf must have been closed
-- Result: 1 if the shelf is open.
-- Safe to repeat: only later values replace earlier ones.
shelf.load({ 'epoch', 'applied', 'server', 'pause', 'version', 'closed' })
if shelf.get('epoch') ~= ARGV[1] then
  return 0
end
if shelf.number('pause') < ARGV[5] + 0 then
  shelf.set('pause', ARGV[5])
end
if shelf.number('version') < ARGV[6] + 0 then
  shelf.set('version', ARGV[6])
  shelf.set('line', ARGV[7])
end
-- Lost orders give their stock back, so gateways must first have stopped saying "sold out" from memory.
local rested = math.abs(shelf.now() - shelf.number('closed')) >= ARGV[8] + 0
local level = shelf.server() == ARGV[3] and shelf.number('applied') >= ARGV[2] + 0
if not shelf.is_current() and level and rested then
  shelf.set('server', ARGV[3])
  shelf.set('generation', ARGV[4])
end
shelf.flush()
return shelf.is_current() and 1 or 0

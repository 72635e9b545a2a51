-- Names the server that has a partition. The name changes at each restart and each promotion.
-- KEYS: any key of the partition
-- ARGV: none
-- Result: the name.
-- Safe to repeat: it writes nothing.
return shelf.server()

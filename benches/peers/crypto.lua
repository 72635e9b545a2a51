-- HMAC-SHA256 and RS256 through the FFI, with every key prepared once.
-- luacheck: std ngx_lua
local ffi = require("ffi")
local bit = require("bit")
local C = ffi.C

ffi.cdef([[
typedef struct { unsigned int words[28]; } SHA256_CTX;
int SHA256_Init(SHA256_CTX *state);
int SHA256_Update(SHA256_CTX *state, const void *data, size_t length);
int SHA256_Final(unsigned char *digest, SHA256_CTX *state);
int CRYPTO_memcmp(const void *a, const void *b, size_t length);
int RAND_bytes(unsigned char *out, int length);
void *BIO_new_mem_buf(const void *data, int length);
void *PEM_read_bio_RSA_PUBKEY(void *bio, void *out, void *callback, void *password);
int RSA_verify(int type, const void *digest, unsigned int length, const void *signature, unsigned int size, void *key);
]])

local NID_SHA256 = 672
local STATE_BYTES = ffi.sizeof("SHA256_CTX")
local state = ffi.new("SHA256_CTX[1]")
local digest = ffi.new("unsigned char[32]")

local M = {}

local function padded(key, pad)
    local block = ffi.new("unsigned char[64]")
    for i = 1, 64 do
        block[i - 1] = bit.bxor(key:byte(i) or 0, pad)
    end
    local prepared = ffi.new("SHA256_CTX[1]")
    C.SHA256_Init(prepared)
    C.SHA256_Update(prepared, block, 64)
    return prepared
end

-- Copying the two padded states avoids the allocations of OpenSSL 3's own HMAC.
function M.hmac_key(key)
    assert(#key <= 64, "the key must fit one block")
    return { inner = padded(key, 0x36), outer = padded(key, 0x5c) }
end

local function hmac(key, text)
    ffi.copy(state, key.inner, STATE_BYTES)
    C.SHA256_Update(state, text, #text)
    C.SHA256_Final(digest, state)
    ffi.copy(state, key.outer, STATE_BYTES)
    C.SHA256_Update(state, digest, 32)
    C.SHA256_Final(digest, state)
    return digest
end

function M.hmac_sign(key, text)
    return ffi.string(hmac(key, text), 32)
end

function M.hmac_verify(key, text, mac)
    return #mac == 32 and C.CRYPTO_memcmp(hmac(key, text), mac, 32) == 0
end

function M.sha256(text)
    C.SHA256_Init(state)
    C.SHA256_Update(state, text, #text)
    C.SHA256_Final(digest, state)
    return ffi.string(digest, 32)
end

function M.rsa_key(pem)
    local key = C.PEM_read_bio_RSA_PUBKEY(C.BIO_new_mem_buf(pem, #pem), nil, nil, nil)
    assert(key ~= nil, "not an RSA public key")
    return key
end

function M.rsa_verify(key, text, signature)
    C.SHA256_Init(state)
    C.SHA256_Update(state, text, #text)
    C.SHA256_Final(digest, state)
    return C.RSA_verify(NID_SHA256, digest, 32, signature, #signature, key) == 1
end

local POOL_WORDS = 1024
local pool = ffi.new("uint64_t[?]", POOL_WORDS)
local used = POOL_WORDS

-- 32 random hex digits. The generator is called once for 512 of them.
function M.nonce()
    if used == POOL_WORDS then
        C.RAND_bytes(ffi.cast("unsigned char *", pool), POOL_WORDS * 8)
        used = 0
    end
    used = used + 2
    return bit.tohex(pool[used - 2], 16) .. bit.tohex(pool[used - 1], 16)
end

return M

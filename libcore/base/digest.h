/* SHA-256, computed incrementally. */
#pragma once

#include <openssl/types.h>
#include <stddef.h>
#include <stdint.h>

constexpr size_t DIGEST_SIZE = 32;

struct digest {
	uint8_t bytes[DIGEST_SIZE];
};

struct digest_state {
	EVP_MD_CTX *context;
};

/* The caller must pass the result to digest_finish(). */
[[nodiscard]] struct digest_state digest_begin();
void digest_update(struct digest_state state, const void *data, size_t size);

/* Adds `value` as 8 big-endian bytes. */
void digest_update_u64(struct digest_state state, uint64_t value);

/* Returns the digest of all data since digest_begin(), and frees `state`. */
struct digest digest_finish(struct digest_state state);

bool digest_is_equal(const struct digest *a, const struct digest *b);

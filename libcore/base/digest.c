#include "base/digest.h"

#include <endian.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/memory.h"

/* With a fixed algorithm, only an allocation can fail. */
static void require_success(int status)
{
	if (status != 1)
		memory_exit_exhausted();
}

struct digest_state digest_begin()
{
	struct digest_state state = { memory_check_allocation(EVP_MD_CTX_new()) };

	require_success(EVP_DigestInit_ex2(state.context, EVP_sha256(), nullptr));
	return state;
}

void digest_update(struct digest_state state, const void *data, size_t size)
{
	require_success(EVP_DigestUpdate(state.context, data, size));
}

void digest_update_u64(struct digest_state state, uint64_t value)
{
	uint64_t encoded = htobe64(value);

	digest_update(state, &encoded, sizeof(encoded));
}

struct digest digest_finish(struct digest_state state)
{
	struct digest digest;

	require_success(EVP_DigestFinal_ex(state.context, digest.bytes, nullptr));
	EVP_MD_CTX_free(state.context);
	return digest;
}

bool digest_is_equal(const struct digest *a, const struct digest *b)
{
	return memcmp(a->bytes, b->bytes, DIGEST_SIZE) == 0;
}

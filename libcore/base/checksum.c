#include "base/checksum.h"

#include <assert.h>
#include <isa-l/crc.h>
#include <isa-l/crc64.h>
#include <limits.h>

uint32_t checksum_update(uint32_t checksum, const uint8_t *data, size_t size)
{
	assert(size <= INT_MAX);
	/* ISA-L omits the initial and final inversions, and takes a non-const pointer. */
	return size == 0 ? checksum : ~crc32_iscsi((uint8_t *)data, (int)size, ~checksum);
}

uint64_t checksum_update64(uint64_t checksum, const uint8_t *data, size_t size)
{
	return crc64_ecma_refl(checksum, data, size);
}

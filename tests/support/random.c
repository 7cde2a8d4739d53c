#include "support/random.h"

#include <endian.h>
#include <string.h>

#include "base/memory.h"

uint64_t random_get_u64(struct random *random)
{
	uint64_t value = random->state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

uint64_t random_get_below(struct random *random, uint64_t bound)
{
	return random_get_u64(random) % bound;
}

uint64_t random_get_between(struct random *random, uint64_t low, uint64_t high)
{
	return low + random_get_below(random, high - low + 1);
}

size_t random_get_size(struct random *random, size_t max_size)
{
	uint64_t bit_count = 64 - (uint64_t)__builtin_clzll(max_size);
	uint64_t bound = max_size >> random_get_below(random, bit_count);

	return random_get_between(random, 1, bound);
}

uint64_t random_get_shifted(struct random *random, uint64_t bound, unsigned shift_bound)
{
	uint64_t value = random_get_below(random, bound);

	return value >> random_get_below(random, shift_bound);
}

bool random_get_bool(struct random *random, double probability)
{
	return (double)(random_get_u64(random) >> 11) * 0x1p-53 < probability;
}

void random_fill_bytes(struct random *random, uint8_t *data, size_t size)
{
	for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
		uint64_t value = htole64(random_get_u64(random));

		memcpy(data + offset, &value, MIN(sizeof(value), size - offset));
	}
}

struct id random_get_id(struct random *random)
{
	struct id id;

	random_fill_bytes(random, id.bytes, sizeof(id.bytes));
	return id;
}

/*
 * Fuzzes pipe/delta.h. The input is a unit size and two halves: a kept archive, and what is used
 * both as a delta of it and as a source.
 */
#include <string.h>

#include "base/memory.h"
#include "support/fuzz.h"
#include "support/test_units.h"

static void decode_untrusted_delta(struct test_units kept, struct iovec delta)
{
	size_t max_size = kept.unread.iov_len + delta.iov_len;
	struct iovec output = { memory_allocate_zeroed(max_size + 1, 1), max_size + 1 };
	struct error *error = nullptr;
	size_t size = test_units_decode(kept, delta, output, &error);

	/* No kept unit is used twice. */
	assert(size <= max_size);
	free(error);
	free(output.iov_base);
}

static struct unit_set *collect_keys(struct test_units kept)
{
	struct unit_set *set = unit_set_create();

	for (bool has_more = true; has_more;) {
		struct unit_keys keys = {};

		has_more = delta_read_keys(&kept.stream, &keys);
		for (size_t i = 0; i < keys.count; i++)
			unit_set_add_key(set, keys.bytes + i * UNIT_KEY_SIZE);
	}
	return set;
}

static void check_round_trip(struct test_units kept, struct test_units source)
{
	size_t expected_size = source.unread.iov_len;
	struct slice delta = test_units_encode(source, collect_keys(kept));
	struct iovec output = { memory_allocate_zeroed(expected_size + 1, 1), expected_size + 1 };
	struct error *error = nullptr;
	size_t size =
		test_units_decode(kept, (struct iovec){ delta.data, delta.size }, output, &error);

	assert(!error && size == expected_size);
	assert(memcmp(output.iov_base, source.unread.iov_base, size) == 0);
	free(output.iov_base);
	slice_release(&delta);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	size_t unit_size = 1 + data[0] % 16, half_size = (size - 1) / 2;
	struct test_units kept = test_units_create(data + 1, half_size, unit_size);
	struct test_units source = test_units_create(data + 1 + half_size, half_size, unit_size);

	decode_untrusted_delta(kept, source.unread);
	check_round_trip(kept, source);
	return 0;
}

/* Fuzzes the parser of --authorized-keys, and the replacement of one table by another. */
#include <string.h>

#include "base/memory.h"
#include "net/authorized_keys.h"
#include "support/fuzz.h"

/* Returns whether the `size` bytes of `data` are a valid file. */
static bool parse_copy(struct authorized_keys *keys, const uint8_t *data, size_t size)
{
	char *text = memcpy(memory_allocate_zeroed(size + 1, 1), data, size);
	struct error *error = authorized_keys_parse(keys, text);
	bool is_valid = !error;

	if (error) {
		assert(keys->count == 0 && text_skip_prefix(error->message, "line "));
		/* No message has part of a key. */
		for (const char *suffix = error->message; *suffix; suffix++)
			assert(key_count_hex_digits(suffix) < 10);
	}
	free(error);
	free(text);
	return is_valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct authorized_keys keys = {}, new_keys = {};

	if (size == 0 || memchr(data, '\0', size) || !parse_copy(&keys, data, size))
		return 0;
	size_t key_count = keys.count;
	size_t first_line_size = 0;

	while (first_line_size < size && !strchr("\r\n", data[first_line_size]))
		first_line_size++;
	assert(key_count <= size / KEY_DIGIT_COUNT);
	assert(parse_copy(&new_keys, data, size));
	assert(authorized_keys_replace(&keys, &new_keys) == 0 && keys.count == key_count);

	/* Removing the first line revokes its key, if it has one, and no other. */
	assert(parse_copy(&new_keys, data + first_line_size, size - first_line_size));
	size_t revoked_count = authorized_keys_replace(&keys, &new_keys);

	assert(revoked_count <= 1 && keys.count == key_count - revoked_count);
	authorized_keys_clear(&keys);
	return 0;
}

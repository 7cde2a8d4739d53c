/* The UUIDs that identify nodes, pipes and links. */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t ID_SIZE = 16;

/* All zeroes is the nil UUID, which stands for "none". */
struct id {
	uint8_t bytes[ID_SIZE];
};

struct id_text {
	char text[sizeof("00000000-0000-0000-0000-000000000000")];
};

/* Makes a system call, so engines receive their ids as arguments instead. */
struct id id_generate_random(void);

/* Returns a hash of `seed` and `number`: as unique as `seed`, and far cheaper to generate. */
struct id id_derive(const struct id *seed, uint64_t number);

/* Returns a hash of `text`: a name-based UUID. */
struct id id_hash_text(const char *text);

/* Returns false unless all of `text` is a UUID. */
[[nodiscard]] bool id_parse(const char *text, struct id *id);
struct id_text id_format(const struct id *id);
int id_compare(const struct id *a, const struct id *b);
bool id_is_equal(const struct id *a, const struct id *b);
bool id_is_nil(const struct id *id);

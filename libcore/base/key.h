/* The pre-shared key of --key. Links, groups and the DHT each derive their own keys from it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t KEY_SIZE = 32;
constexpr size_t KEY_DIGIT_COUNT = 2 * KEY_SIZE;

struct key {
	uint8_t bytes[KEY_SIZE];
};

/* Returns the number of hex digits, of either case, at the start of `text`. */
size_t key_count_hex_digits(const char *text);

/* Returns false unless `text` is exactly KEY_DIGIT_COUNT hex digits. */
[[nodiscard]] bool key_parse_hex(const char *text, struct key *key);

/* Returns HKDF-SHA256 of `key`, with `label` as the info. `salt` may be nullptr if it is empty. */
struct key key_derive(const struct key *key, const char *label, const uint8_t *salt,
		      uint32_t salt_size);

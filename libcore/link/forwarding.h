/* What a filter announces in HELLO about its listen: and connect: operands. */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t MAX_CONNECT_PATTERNS_LENGTH = 1023;
constexpr char CONNECT_PATTERN_SEPARATOR = '/'; /* no pattern contains it */

struct forwarding {
	/* Identifies a restart of the same command. It is 0 only if there is no such operand. */
	uint32_t operand_checksum;
	/* Of a sender, joined by the separator; "" or nullptr if it accepts no connection. */
	const char *connect_patterns;
};

bool forwarding_has_patterns(const struct forwarding *forwarding);

struct connect_pattern {
	char text[MAX_CONNECT_PATTERNS_LENGTH + 1];
};

/*
 * Stores the pattern at `*offset` in `connect_patterns`, which starts at 0, and advances it.
 * Returns false after the last.
 */
[[nodiscard]] bool forwarding_get_next_pattern(const struct forwarding *forwarding, size_t *offset,
					       struct connect_pattern *pattern);

/* Whether one of `connect_patterns` matches the pipe `name`. */
bool forwarding_matches_name(const struct forwarding *forwarding, const char *name);

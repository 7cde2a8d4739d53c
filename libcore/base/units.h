/* Parsing and formatting of sizes, rates and durations. All times are in nanoseconds. */
#pragma once

#include <stdint.h>

constexpr uint64_t KIB = 1024;
constexpr uint64_t MIB = KIB * KIB;
constexpr uint64_t GIB = MIB * KIB;
constexpr uint64_t TIB = GIB * KIB;

constexpr uint64_t MICROSECOND = 1000;
constexpr uint64_t MILLISECOND = 1000 * MICROSECOND;
constexpr uint64_t SECOND = 1000 * MILLISECOND;
constexpr uint64_t MINUTE = 60 * SECOND;
constexpr uint64_t HOUR = 60 * MINUTE;
constexpr uint64_t DAY = 24 * HOUR;
constexpr uint64_t NEVER = UINT64_MAX; /* as a deadline or as a duration */

struct units_text {
	char text[24];
};

/*
 * Each parses all of `text`: decimal digits, a fraction if the suffix is a multiplier, and a
 * suffix. M and MiB are 2^20 bytes, and MB is 10^6. Returns false if `text` is malformed or exceeds
 * 2^60.
 */
[[nodiscard]] bool units_parse_count(const char *text, uint64_t *count);
[[nodiscard]] bool units_parse_size(const char *text, uint64_t *bytes);
[[nodiscard]] bool units_parse_rate(const char *text, uint64_t *bytes_per_second);
[[nodiscard]] bool units_parse_duration(const char *text, uint64_t *duration_ns);

/* Return text such as "1.2G" and "30s". */
struct units_text units_format_size(uint64_t bytes);
struct units_text units_format_duration(uint64_t duration_ns);

/* Returns `start_ns` + `duration_ns`, saturating at NEVER. */
uint64_t compute_deadline(uint64_t start_ns, uint64_t duration_ns);

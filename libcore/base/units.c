#include "base/units.h"

#include <inttypes.h>
#include <libutil.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

constexpr char DIGITS[] = "0123456789";

/* Far above any real value, and low enough that sums of a few cannot overflow. */
constexpr long double MAX_PARSED_VALUE = 0x1p60L;

struct unit_suffix {
	const char *name;
	uint64_t multiplier;
};

static const struct unit_suffix size_suffixes[] = {
	{ "", 1 },
	{ "B", 1 },
	{ "K", KIB },
	{ "KiB", KIB },
	{ "kB", 1'000 },
	{ "M", MIB },
	{ "MiB", MIB },
	{ "MB", 1'000'000 },
	{ "G", GIB },
	{ "GiB", GIB },
	{ "GB", 1'000'000'000 },
	{ "T", TIB },
	{ "TiB", TIB },
	{ "TB", 1'000'000'000'000 },
	{},
};
static const struct unit_suffix bit_suffixes[] = {
	{ "kbit", 1000 / 8 },
	{ "mbit", 1'000'000 / 8 },
	{ "gbit", 1'000'000'000 / 8 },
	{},
};
static const struct unit_suffix time_suffixes[] = {
	{ "", SECOND },    { "ms", MILLISECOND }, { "s", SECOND }, { "m", MINUTE },
	{ "min", MINUTE }, { "h", HOUR },         { "d", DAY },    {},
};

static bool parse_quantity(const char *text, const struct unit_suffix *suffixes, uint64_t *value)
{
	size_t length = strspn(text, DIGITS);
	bool has_fraction = text[length] == '.' && strspn(text + length + 1, DIGITS) > 0;

	if (has_fraction)
		length += 1 + strspn(text + length + 1, DIGITS);
	if (length == 0)
		return false;
	for (const struct unit_suffix *suffix = suffixes; suffix->name; suffix++) {
		if (strcasecmp(text + length, suffix->name) != 0)
			continue;
		long double scaled = strtold(text, nullptr) * (long double)suffix->multiplier;

		if (scaled > MAX_PARSED_VALUE || (has_fraction && suffix->multiplier == 1))
			return false;
		*value = (uint64_t)(scaled + 0.5L);
		return true;
	}
	return false;
}

bool units_parse_count(const char *text, uint64_t *count)
{
	static const struct unit_suffix no_suffixes[] = { { "", 1 }, {} };

	return parse_quantity(text, no_suffixes, count);
}

bool units_parse_size(const char *text, uint64_t *bytes)
{
	return parse_quantity(text, size_suffixes, bytes);
}

bool units_parse_rate(const char *text, uint64_t *bytes_per_second)
{
	/* 100Mb usually means bits, so to read it as 100MB would be wrong by a factor of 8. */
	if (text[0] != '\0' && text[strlen(text) - 1] == 'b')
		return false;
	return parse_quantity(text, size_suffixes, bytes_per_second) ||
	       parse_quantity(text, bit_suffixes, bytes_per_second);
}

bool units_parse_duration(const char *text, uint64_t *duration_ns)
{
	return parse_quantity(text, time_suffixes, duration_ns);
}

struct units_text units_format_size(uint64_t bytes)
{
	struct units_text out = { "" };

	/* humanize_number() selects the unit by the buffer size. */
	humanize_number(out.text, sizeof("999K"), (int64_t)(bytes & INT64_MAX), "", HN_AUTOSCALE,
			HN_DECIMAL | HN_NOSPACE | HN_B);
	return out;
}

struct units_text units_format_duration(uint64_t duration_ns)
{
	struct units_text out;

	/* The bounds avoid values that %g prints with an exponent: tiny, or rounding up to 1000. */
	if (duration_ns < MICROSECOND)
		snprintf(out.text, sizeof(out.text), "0ms");
	else if (duration_ns < SECOND - MILLISECOND / 2)
		snprintf(out.text, sizeof(out.text), "%.3gms", (double)duration_ns / MILLISECOND);
	else if (duration_ns < 2 * MINUTE)
		snprintf(out.text, sizeof(out.text), "%.3gs", (double)duration_ns / SECOND);
	else if (duration_ns < 2 * HOUR)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "m", duration_ns / MINUTE);
	else
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "h", duration_ns / HOUR);
	return out;
}

uint64_t compute_deadline(uint64_t start_ns, uint64_t duration_ns)
{
	uint64_t deadline_ns;

	return ckd_add(&deadline_ns, start_ns, duration_ns) ? NEVER : deadline_ns;
}

#include "base/host_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define DIGITS "0123456789"
#define SYNTAX_ERROR(...) error_create(ERROR_INVALID, __VA_ARGS__)

constexpr size_t MAX_DIGIT_COUNT = 18; /* so that a number and its successor fit uint64_t */
constexpr int MAX_QUOTED_LENGTH = 60;

static const char name_characters[] =
	DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_+@:%";
static const char white_space[] = " \t\r";

struct range {
	uint64_t first, last;
	int width; /* to which zeroes pad each number */
};

struct number_text {
	char text[MAX_DIGIT_COUNT + 2];
};

static struct number_text format_number(uint64_t value, int width)
{
	struct number_text number;

	snprintf(number.text, sizeof(number.text), "%0*" PRIu64, width, value);
	return number;
}

void host_list_clear(struct host_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->names[i]);
	free(list->names);
	*list = (struct host_list){};
}

/* Expansion. */

/* Returns the number of digits at `*position`, which it advances; 0 if there are too many. */
static int read_number(const char **position, uint64_t *value)
{
	size_t length = strspn(*position, DIGITS);

	if (length > MAX_DIGIT_COUNT)
		return 0;
	*value = strtoull(*position, nullptr, 10);
	*position += length;
	return (int)length;
}

/* `*position` is at the bracket or comma before a range, and advances to the one after it. */
static struct error *read_range(const char **position, struct range *range)
{
	++*position;
	*range = (struct range){};
	range->width = read_number(position, &range->first);
	range->last = range->first;
	int last_width = range->width;

	if (**position == '-') {
		++*position;
		last_width = read_number(position, &range->last);
	}
	if (!strchr(*position, ']'))
		return SYNTAX_ERROR("[ has no matching ]");
	if (range->width == 0 || last_width == 0 || (**position != ',' && **position != ']'))
		return SYNTAX_ERROR("expected numbers of at most %zu digits, as in [1-9,12]",
				    MAX_DIGIT_COUNT);
	if (range->last < range->first)
		return SYNTAX_ERROR("the range %" PRIu64 "-%" PRIu64 " is descending", range->first,
				    range->last);
	if ((size_t)last_width != strlen(format_number(range->last, range->width).text))
		return SYNTAX_ERROR("the ends of a range differ in their zero padding");
	return nullptr;
}

/* Validates the ranges of `pattern`, and that it has at most `max_count` hosts. */
static struct error *check_ranges(const char *pattern, size_t max_count)
{
	uint64_t host_count = 1;
	size_t group_count = 0;

	for (const char *position = pattern; (position = strchr(position, '['));) {
		uint64_t number_count = 0;

		for (struct range range; *position != ']';) {
			struct error *error = read_range(&position, &range);

			if (error)
				return error;
			number_count = MIN(number_count + range.last - range.first, max_count) + 1;
		}
		host_count = MIN(host_count * number_count, max_count + 1);
		if (++group_count > MAX_DESTINATION_LENGTH)
			return SYNTAX_ERROR("a host has at most %zu characters",
					    MAX_DESTINATION_LENGTH);
	}
	return host_count <= max_count ? nullptr
				       : SYNTAX_ERROR("the limit is %zu hosts", MAX_HOST_COUNT);
}

static struct error *validate_host_name(const char *name)
{
	const char *at_sign = strrchr(name, '@'), *host = at_sign ? at_sign + 1 : name;
	const char *colon = strchr(host, ':');
	unsigned char invalid = (unsigned char)name[strspn(name, name_characters)];

	if (invalid == ' ' || invalid == '\t')
		return SYNTAX_ERROR("hosts are separated by commas, not by spaces");
	if (invalid > ' ' && invalid <= '~')
		return SYNTAX_ERROR("a host cannot contain %c", invalid);
	if (invalid)
		return SYNTAX_ERROR("a host cannot contain the byte 0x%02x", invalid);
	if (name[0] == '-' || host[0] == '-')
		return SYNTAX_ERROR("a host cannot start with -");
	if (name[0] == '@' || !host[0])
		return SYNTAX_ERROR("expected HOST or USER@HOST");
	if (colon && !strchr(colon + 1, ':'))
		return SYNTAX_ERROR(
			"a port belongs in ssh's configuration, or in --ssh 'ssh -p N'");
	return nullptr;
}

static struct error *append_name(struct host_list *list, const char *name)
{
	struct error *error = validate_host_name(name);

	if (error)
		return error;
	ARRAY_APPEND_DOUBLING(list->names, list->count, text_copy(name));
	return nullptr;
}

/* `name` has `length` characters so far, and `rest` is what remains of a checked pattern. */
/* NOLINTNEXTLINE(misc-no-recursion): check_ranges() limits the depth. */
static struct error *expand_ranges(struct host_list *list, char *name, size_t length,
				   const char *rest)
{
	size_t literal_length = strcspn(rest, "[");
	struct error *error = nullptr;

	if (length + literal_length > MAX_DESTINATION_LENGTH)
		return SYNTAX_ERROR("a host has at most %zu characters", MAX_DESTINATION_LENGTH);
	char *end = mempcpy(name + length, rest, literal_length);

	*end = '\0';
	rest += literal_length;
	if (!*rest)
		return append_name(list, name);
	const char *next_part = strchr(rest, ']') + 1;

	for (struct range range; !error && *rest != ']';) {
		error = read_range(&rest, &range);
		for (uint64_t value = range.first; !error && value <= range.last; value++) {
			char *number_end = stpcpy(end, format_number(value, range.width).text);

			error = expand_ranges(list, name, (size_t)(number_end - name), next_part);
		}
	}
	return error;
}

/* Turns `admin@[::1]` into `admin@::1`, as ssh expects it. */
static void remove_ipv6_brackets(char *pattern)
{
	char *start = strrchr(pattern, '['), *end = start ? strchr(start, ']') : nullptr;

	if (end && !end[1] && (start == pattern || start[-1] == '@') && strchr(start, ':')) {
		*end = '\0';
		memmove(start, start + 1, (size_t)(end - start));
	}
}

static struct error *add_pattern(struct host_list *list, const char *text, size_t length)
{
	char *pattern = text_copy_prefix(text, length);
	char name[MAX_DESTINATION_LENGTH + sizeof(struct number_text)];

	remove_ipv6_brackets(pattern);
	struct error *error = check_ranges(pattern, MAX_HOST_COUNT - list->count);

	if (!error)
		error = expand_ranges(list, name, 0, pattern);
	free(pattern);
	return error_add_prefix(error, "%.*s%s", (int)MIN(length, (size_t)MAX_QUOTED_LENGTH), text,
				length > MAX_QUOTED_LENGTH ? "..." : "");
}

static const char *find_pattern_end(const char *text)
{
	for (bool is_in_brackets = false;
	     *text && *text != '\n' && (is_in_brackets || *text != ','); text++)
		is_in_brackets = *text == '[' || (is_in_brackets && *text != ']');
	return text;
}

struct error *host_list_add_patterns(struct host_list *list, const char *text)
{
	struct error *error = nullptr;

	while (*text && !error) {
		text += strspn(text, white_space);
		const char *end = find_pattern_end(text);
		size_t length = (size_t)(end - text);

		while (length > 0 && strchr(white_space, text[length - 1]))
			length--;
		if (length > 0)
			error = add_pattern(list, text, length);
		text = *end ? end + 1 : end;
	}
	return error;
}

/* The items point into one array of names, so ties are ordered by their index in it. */
static int compare_name_slots(const void *left_item, const void *right_item)
{
	char **left = *(char **const *)left_item, **right = *(char **const *)right_item;
	int order = strcmp(*left, *right);

	return order ? order : (left > right) - (left < right);
}

void host_list_remove_duplicates(struct host_list *list)
{
	char ***slots = memory_allocate_zeroed(list->count, sizeof(*slots));
	size_t kept_count = 0;

	for (size_t i = 0; i < list->count; i++)
		slots[i] = &list->names[i];
	qsort(slots, list->count, sizeof(*slots), compare_name_slots);
	for (size_t i = list->count; i-- > 1;)
		if (strcmp(*slots[i], *slots[i - 1]) == 0) {
			free(*slots[i]);
			*slots[i] = nullptr;
		}
	free(slots);
	for (size_t i = 0; i < list->count; i++)
		if (list->names[i])
			list->names[kept_count++] = list->names[i];
	list->count = kept_count;
}

/*
 * Folding. Each pass splits the last number off every pattern's `head`, and merges the patterns
 * that differ in only that number. So r1n1, r1n2, r2n1 and r2n2 become r[1-2]n[1-2] in two passes.
 */

struct partial_pattern {
	char *head; /* literal text */
	struct number_text number;
	char *tail; /* folded already */
};

/* Returns false, and moves all of `head` into `tail`, if `head` has no number. */
static bool split_last_number(struct partial_pattern *pattern)
{
	char *head = pattern->head, *end = strchr(head, '\0');

	while (end > head && !strchr(DIGITS, end[-1]))
		end--;
	char *start = end, *tail = text_format("%s%s", end, pattern->tail);

	while (start > head && (size_t)(end - start) < MAX_DIGIT_COUNT && strchr(DIGITS, start[-1]))
		start--;
	free(pattern->tail);
	pattern->tail = tail;
	strlcpy(pattern->number.text, start, (size_t)(end - start) + 1);
	*start = '\0';
	return start < end;
}

static int compare_all_but_number(const struct partial_pattern *left,
				  const struct partial_pattern *right)
{
	int order = strcmp(left->head, right->head);

	return order ? order : strcmp(left->tail, right->tail);
}

static int compare_partial_patterns(const void *left_item, const void *right_item)
{
	const struct partial_pattern *left = left_item, *right = right_item;
	int order = compare_all_but_number(left, right);

	if (!order)
		order = (int)strlen(left->number.text) - (int)strlen(right->number.text);
	return order ? order : strcmp(left->number.text, right->number.text);
}

/* Returns how many of the sorted `patterns` have numbers that form one range with the first. */
static size_t count_consecutive(const struct partial_pattern *patterns, size_t count)
{
	uint64_t first = strtoull(patterns->number.text, nullptr, 10);
	int width = (int)strlen(patterns->number.text);
	size_t length = 1;

	while (length < count &&
	       strcmp(patterns[length].number.text, format_number(first + length, width).text) == 0)
		length++;
	return length;
}

/* Returns the `tail` of the pattern that unites `patterns`, which differ only in `number`. */
static char *merge_numbers(const struct partial_pattern *patterns, size_t count)
{
	if (count == 1)
		return text_format("%s%s", patterns->number.text, patterns->tail);
	char *tail = memory_allocate_zeroed(count + 1, sizeof(struct number_text)), *end = tail;

	for (size_t i = 0, length; i < count; i += length) {
		length = count_consecutive(patterns + i, count - i);
		end = stpcpy(stpcpy(end, i == 0 ? "[" : ","), patterns[i].number.text);
		if (length > 1)
			end = stpcpy(stpcpy(end, "-"), patterns[i + length - 1].number.text);
	}
	text_append(&tail, "]%s", patterns->tail);
	return tail;
}

/* Returns the number of patterns that remain. */
static size_t merge_patterns(struct partial_pattern *patterns, size_t count)
{
	size_t merged_count = 0;

	qsort(patterns, count, sizeof(*patterns), compare_partial_patterns);
	for (size_t start = 0, end; start < count; start = end) {
		struct partial_pattern merged = patterns[start];

		for (end = start + 1; end < count && merged.number.text[0] &&
				      compare_all_but_number(&merged, &patterns[end]) == 0;)
			end++;
		merged.tail = merge_numbers(patterns + start, end - start);
		for (size_t i = start; i < end; i++) {
			free(patterns[i].tail);
			if (i > start)
				free(patterns[i].head);
		}
		patterns[merged_count++] = merged;
	}
	return merged_count;
}

static int compare_tails(const void *left_item, const void *right_item)
{
	const struct partial_pattern *left = left_item, *right = right_item;

	return strverscmp(left->tail, right->tail);
}

char *host_list_fold_names(const char *const *names, size_t count)
{
	struct partial_pattern *patterns = memory_allocate_zeroed(count, sizeof(*patterns));
	size_t size = 1;

	for (size_t i = 0; i < count; i++)
		patterns[i] = (struct partial_pattern){ text_copy(names[i]), {}, text_copy("") };
	for (bool has_number = true; has_number; count = merge_patterns(patterns, count)) {
		has_number = false;
		for (size_t i = 0; i < count; i++)
			has_number |= split_last_number(&patterns[i]);
	}
	qsort(patterns, count, sizeof(*patterns), compare_tails);
	for (size_t i = 0; i < count; i++)
		size += strlen(patterns[i].tail) + 1;
	char *text = memory_allocate_zeroed(size, 1), *end = text;

	for (size_t i = 0; i < count; i++) {
		end = stpcpy(stpcpy(end, i > 0 ? "," : ""), patterns[i].tail);
		free(patterns[i].head);
		free(patterns[i].tail);
	}
	free(patterns);
	return text;
}

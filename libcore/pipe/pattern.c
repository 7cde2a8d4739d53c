#include "pipe/pattern.h"

#include <fnmatch.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/tree.h"

constexpr char GLOB_METACHARACTERS[] = "*?[]\\";

bool pattern_is_literal(const char *pattern)
{
	return strpbrk(pattern, "*?[\\") == nullptr;
}

bool pattern_matches(const char *pattern, const char *name)
{
	return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

bool pattern_includes(const char *outer, const char *inner)
{
	if (pattern_is_literal(inner))
		return pattern_matches(outer, inner);
	if (strcmp(outer, inner) == 0 || strcmp(outer, "*") == 0)
		return true;
	/* With these characters excluded, only a star of `outer` matches a wildcard of `inner`. */
	return !strpbrk(outer, "?[]\\") && !strpbrk(inner, "[]\\") && fnmatch(outer, inner, 0) == 0;
}

static size_t get_literal_prefix_length(const char *pattern)
{
	return strcspn(pattern, GLOB_METACHARACTERS);
}

static size_t get_literal_suffix_length(const char *pattern)
{
	size_t length = strlen(pattern), suffix_length = 0;

	while (suffix_length < length &&
	       !strchr(GLOB_METACHARACTERS, pattern[length - 1 - suffix_length]))
		suffix_length++;
	return suffix_length;
}

bool pattern_may_overlap(const char *a, const char *b)
{
	if (pattern_is_literal(a) || pattern_is_literal(b))
		return pattern_includes(a, b) || pattern_includes(b, a);
	size_t prefix_length = MIN(get_literal_prefix_length(a), get_literal_prefix_length(b));
	size_t suffix_length = MIN(get_literal_suffix_length(a), get_literal_suffix_length(b));

	return strncmp(a, b, prefix_length) == 0 &&
	       strcmp(a + strlen(a) - suffix_length, b + strlen(b) - suffix_length) == 0;
}

/*
 * Orders by side, anchor size, anchor and pattern. A search key `a` that lacks an anchor or a
 * pattern precedes all entries that equal it in the earlier fields.
 */
static int compare_entries(const struct pattern_entry *a, const struct pattern_entry *b)
{
	if (a->is_anchored_at_end != b->is_anchored_at_end)
		return a->is_anchored_at_end ? 1 : -1;
	if (a->anchor_size != b->anchor_size)
		return COMPARE(a->anchor_size, b->anchor_size);
	int order = a->anchor ? memcmp(a->anchor, b->anchor, a->anchor_size) : -1;

	if (order != 0)
		return order;
	return a->pattern ? strcmp(a->pattern, b->pattern) : -1;
}

TREE_GENERATE(pattern_tree, pattern_entry, tree_entry, compare_entries)

void pattern_set_add(struct pattern_set *set, struct pattern_entry *entry, const char *pattern)
{
	size_t length = strlen(pattern), suffix_length = get_literal_suffix_length(pattern);
	size_t prefix_length = get_literal_prefix_length(pattern);

	entry->pattern = pattern;
	entry->is_anchored_at_end = suffix_length > prefix_length;
	entry->anchor = entry->is_anchored_at_end ? pattern + length - suffix_length : pattern;
	entry->anchor_size = entry->is_anchored_at_end ? suffix_length : prefix_length;
	RB_INSERT(pattern_tree, &set->entries, entry);
}

void pattern_set_remove(struct pattern_set *set, struct pattern_entry *entry)
{
	RB_REMOVE(pattern_tree, &set->entries, entry);
}

/* Returns `entry` if `name` has its anchor; otherwise the next entry whose anchor it may have. */
static struct pattern_entry *seek_candidate(struct pattern_set *set, struct pattern_entry *entry,
					    const char *name, size_t name_size)
{
	struct pattern_entry key = { .anchor_size = SIZE_MAX,
				     .is_anchored_at_end = entry->is_anchored_at_end };
	size_t size = entry->anchor_size;

	if (size <= name_size) {
		const char *affix = entry->is_anchored_at_end ? name + name_size - size : name;
		int order = memcmp(entry->anchor, affix, size);

		if (order == 0)
			return entry;
		key.anchor = order < 0 ? affix : nullptr;
		key.anchor_size = order < 0 ? size : size + 1;
	}
	return RB_NFIND(pattern_tree, &set->entries, &key);
}

struct pattern_entry *pattern_set_next_match(struct pattern_set *set, const char *name,
					     struct pattern_entry *previous)
{
	struct pattern_entry *entry = TREE_GET_NEXT(pattern_tree, &set->entries, previous);
	size_t name_size = strlen(name);

	while (entry) {
		struct pattern_entry *candidate = seek_candidate(set, entry, name, name_size);

		if (candidate == entry && pattern_matches(entry->pattern, name))
			break;
		entry = candidate == entry ? RB_NEXT(pattern_tree, &set->entries, entry)
					   : candidate;
	}
	return entry;
}

/* The shell globs with which users select pipes by name, and an index for matching many at once. */
#pragma once

#include <stddef.h>
#include <sys/tree.h>

constexpr size_t MAX_PATTERN_LENGTH = 1023; /* of a sink's pattern, in bytes */

/* Embedded in the object that owns the pattern. */
struct pattern_entry {
	RB_ENTRY(pattern_entry) tree_entry;
	const char *pattern;
	const char *anchor;
	size_t anchor_size;
	bool is_anchored_at_end;
};

/*
 * Each pattern is indexed by its anchor: its literal prefix or suffix, whichever is longer. A
 * lookup tests only the patterns whose anchor the name has. A zero-initialized set is empty.
 */
struct pattern_set {
	RB_HEAD(pattern_tree, pattern_entry) entries;
};

bool pattern_is_literal(const char *pattern);

/* A pattern also matches a name with identical spelling, such as "disk[1]". */
bool pattern_matches(const char *pattern, const char *name);

/* Whether `outer` matches every name that `inner` does. It is false where that is not evident. */
bool pattern_includes(const char *outer, const char *inner);

/* Whether a name could match both patterns. It is true unless they are evidently disjoint. */
bool pattern_may_overlap(const char *a, const char *b);

/* `pattern` must not be in `set` yet, and must remain valid until `entry` is removed. */
void pattern_set_add(struct pattern_set *set, struct pattern_entry *entry, const char *pattern);
void pattern_set_remove(struct pattern_set *set, struct pattern_entry *entry);

/* Returns the match after `previous`, the first if that is nullptr, or nullptr at the end. */
struct pattern_entry *pattern_set_next_match(struct pattern_set *set, const char *name,
					     struct pattern_entry *previous);

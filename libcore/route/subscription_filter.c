#include "route/subscription_filter.h"

#include "base/memory.h"

struct filter_entry {
	SLIST_ENTRY(filter_entry) list_entry;
	struct pattern_entry pattern_entry;
	char pattern[];
};

static void add_pattern(struct subscription_filter *filter, const char *pattern)
{
	struct pattern_entry *match = nullptr;
	size_t size = strlen(pattern) + 1;

	while ((match = pattern_set_next_match(&filter->patterns, pattern, match)))
		if (strcmp(match->pattern, pattern) == 0)
			return;
	struct filter_entry *entry = memory_allocate_zeroed(1, sizeof(*entry) + size);

	memcpy(entry->pattern, pattern, size);
	pattern_set_add(&filter->patterns, &entry->pattern_entry, entry->pattern);
	SLIST_INSERT_HEAD(&filter->entries, entry, list_entry);
	filter->count++;
}

size_t subscription_filter_add(struct subscription_filter *filter,
			       const struct principal *principal,
			       const struct subscription *subscription,
			       struct subscription routes[static MAX_RIGHT_PATTERNS])
{
	const struct pattern_list *right = &principal->rights[RIGHT_RECEIVE];
	const char *text = subscription->text;
	size_t count = 0;

	add_pattern(filter, text);
	for (size_t i = 0; i < right->count; i++)
		if (pattern_includes(right->patterns[i], text)) {
			routes[0] = *subscription;
			return 1;
		}
	for (size_t i = 0; i < right->count; i++) {
		const char *pattern = right->patterns[i];

		if (!pattern_may_overlap(pattern, text))
			continue;
		filter->has_wider_route |= !pattern_includes(text, pattern);
		routes[count++] = subscription_from_pattern(pattern);
	}
	return count;
}

bool subscription_filter_matches(struct subscription_filter *filter, const char *name)
{
	return !filter->has_wider_route || pattern_set_next_match(&filter->patterns, name, nullptr);
}

void subscription_filter_clear(struct subscription_filter *filter)
{
	for (struct filter_entry *entry; (entry = SLIST_FIRST(&filter->entries));) {
		SLIST_REMOVE_HEAD(&filter->entries, list_entry);
		free(entry);
	}
	*filter = (struct subscription_filter){};
}

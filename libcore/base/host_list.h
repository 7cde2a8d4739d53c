/* Lists of ssh destinations in the range syntax of pdsh and clush: `web[01-12,20],admin@db1`. */
#pragma once

#include "base/error.h"

constexpr size_t MAX_HOST_COUNT = 65536; /* duplicates included */
constexpr size_t MAX_DESTINATION_LENGTH = 255;

/*
 * Zero-initialize it. No name starts with a dash, or has a character that is special to a shell,
 * so each is safe as an argument of ssh and in its ProxyCommand.
 */
struct host_list {
	char **names;
	size_t count;
};

void host_list_clear(struct host_list *list);

/*
 * Appends the hosts of `text`, whose patterns are separated by commas or newlines. A range that
 * would exceed MAX_HOST_COUNT is refused without being expanded.
 */
[[nodiscard]] struct error *host_list_add_patterns(struct host_list *list, const char *text);

/* Keeps the first occurrence of each name, and their order. */
void host_list_remove_duplicates(struct host_list *list);

/* Returns patterns, for free(), that expand to `names`, which are distinct and come from a list. */
[[nodiscard]] char *host_list_fold_names(const char *const *names, size_t count);

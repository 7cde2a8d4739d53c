#include "os/directory_listing.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/file_system.h"

/* The pointer in `names`, its spare capacity, and malloc()'s header and padding. */
constexpr size_t NAME_OVERHEAD_BYTES = 40;

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void sort_names(struct directory_listing *listing)
{
	if (listing->count > 1)
		qsort(listing->names, listing->count, sizeof(*listing->names), compare_names);
}

static void truncate_names(struct directory_listing *listing, size_t count)
{
	while (listing->count > count) {
		char *name = listing->names[--listing->count];

		listing->used_bytes -= strlen(name) + NAME_OVERHEAD_BYTES;
		free(name);
	}
}

static void append_name(struct directory_listing *listing, const char *name)
{
	if (listing->count == listing->capacity) {
		listing->capacity = 2 * listing->capacity + 1;
		listing->names = memory_reallocate(listing->names, listing->capacity,
						   sizeof(*listing->names));
	}
	listing->names[listing->count++] = text_copy(name);
	listing->used_bytes += strlen(name) + NAME_OVERHEAD_BYTES;
}

/* Collects the lowest names above `lower_bound`. Returns an errno. */
static int scan_range(struct directory_listing *listing, const char *lower_bound)
{
	DIR *stream = file_system_open_listing(listing->fd);
	const char *upper_bound = nullptr;

	if (!stream)
		return errno;
	for (const struct dirent *entry; (entry = file_system_read_listing(stream));) {
		if (strcmp(entry->d_name, lower_bound) <= 0 ||
		    (upper_bound && strcmp(entry->d_name, upper_bound) > 0))
			continue;
		append_name(listing, entry->d_name);
		if (listing->used_bytes <= listing->max_bytes)
			continue;
		sort_names(listing);
		truncate_names(listing, listing->count - listing->count / 4);
		upper_bound = listing->names[listing->count - 1];
	}
	int error = errno;

	closedir(stream);
	sort_names(listing);
	listing->is_last_range = !upper_bound;
	return error;
}

int directory_listing_read_name(struct directory_listing *listing, const char **name)
{
	int error = 0;

	if (listing->next_index == listing->count && !listing->is_last_range) {
		char *last_name =
			text_copy(listing->count ? listing->names[listing->count - 1] : "");

		truncate_names(listing, 0);
		listing->next_index = 0;
		error = scan_range(listing, last_name);
		free(last_name);
	}
	*name = listing->next_index < listing->count ? listing->names[listing->next_index++]
						     : nullptr;
	return error;
}

void directory_listing_clear(struct directory_listing *listing)
{
	truncate_names(listing, 0);
	free(listing->names);
}

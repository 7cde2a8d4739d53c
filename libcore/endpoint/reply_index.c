#include "endpoint/reply_index.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/tree.h"
#include "os/descriptor.h"
#include "os/file_system.h"

constexpr int DIRECTORY_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
static const char index_file_name[] = ".vpipe-replies";

/* Leaves space for any suffix. */
constexpr int MAX_STEM_LENGTH = MAX_NAME_LENGTH - (sizeof(".4294967295") - 1);

/* A node that has replied. */
struct reply_node {
	RB_ENTRY(reply_node) id_entry, name_entry;
	struct id id;
	char *name;           /* of its subdirectory */
	unsigned last_suffix; /* given to a later node with the same name */
};

struct reply_index {
	FILE *file;
	int write_errno; /* the first */
	RB_HEAD(reply_node_id_tree, reply_node) nodes_by_id;
	RB_HEAD(reply_node_name_tree, reply_node) nodes_by_name;
};

static int compare_node_ids(const struct reply_node *a, const struct reply_node *b)
{
	return id_compare(&a->id, &b->id);
}

static int compare_node_names(const struct reply_node *a, const struct reply_node *b)
{
	return strcmp(a->name, b->name);
}

TREE_GENERATE(reply_node_id_tree, reply_node, id_entry, compare_node_ids)
TREE_GENERATE(reply_node_name_tree, reply_node, name_entry, compare_node_names)

/* A tsearch() tree that owns its strings. */
struct string_set {
	void *root;
};

/* The removal of an earlier run's replies. Paths are relative to `directory`. */
struct reply_cleanup {
	const char *directory;
	int directory_fd;
	uid_t index_owner;
	struct string_set listed_paths;
	struct string_set expected_names; /* of the files that this run's replies will have */
	enum { PASS_CHECK, PASS_REMOVE } pass;
};

static int compare_strings(const void *left, const void *right)
{
	return strcmp(left, right);
}

static bool contains_string(const struct string_set *set, const char *string)
{
	return tfind(string, &set->root, compare_strings);
}

/* Takes ownership of `string`. */
static void insert_string(struct string_set *set, char *string)
{
	char **stored = memory_check_allocation(tsearch(string, &set->root, compare_strings));

	if (*stored != string)
		free(string);
}

static struct error *read_index(struct reply_cleanup *cleanup, FILE *file)
{
	struct stat status;
	char *entry = nullptr;
	size_t capacity = 0;

	if (fstat(fileno(file), &status) < 0)
		return error_create_from_errno(errno, "cannot read %s", index_file_name);
	cleanup->index_owner = status.st_uid;
	/* An entry that a crash truncated could be the path of another file. */
	while (getdelim(&entry, &capacity, '\0', file) > 0 && !feof(file))
		insert_string(&cleanup->listed_paths, text_copy(entry));
	free(entry);
	return feof(file) ? nullptr
			  : error_create_from_errno(errno, "cannot read %s", index_file_name);
}

/* Also fills `expected_names`. */
static struct error *check_sources(struct reply_cleanup *cleanup,
				   const struct source_set_config *sources)
{
	char *real_directory = file_system_resolve_path(cleanup->directory);
	struct error *error = nullptr;

	for (size_t i = 0; i < sources->spec_count && !error; i++) {
		const struct endpoint *source = &sources->specs[i].endpoint;

		insert_string(&cleanup->expected_names, text_format("%s.stdout", source->name));
		insert_string(&cleanup->expected_names, text_format("%s.stderr", source->name));
		if (source->kind != ENDPOINT_PATH || !cleanup->listed_paths.root)
			continue;
		char *real_path = file_system_resolve_path(source->text);
		const char *suffix = text_skip_prefix(real_path, real_directory);

		if (suffix && suffix[0] == '/' &&
		    contains_string(&cleanup->listed_paths, suffix + 1))
			error = error_create(ERROR_REFUSED,
					     "the source %s is an earlier reply, which this run "
					     "would remove: choose another directory",
					     source->text);
		free(real_path);
	}
	free(real_directory);
	return error;
}

static struct error *visit_file(const struct reply_cleanup *cleanup, int node_fd,
				const char *node_name, const char *file_name)
{
	char *path = text_format("%s/%s", node_name, file_name);
	struct error *error = nullptr;
	struct stat status;
	/* In a shared directory, another user's index must not select our files for removal. */
	bool is_reply = contains_string(&cleanup->listed_paths, path) &&
			fstatat(node_fd, file_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
			S_ISREG(status.st_mode) && status.st_uid == cleanup->index_owner;

	if (!is_reply && contains_string(&cleanup->expected_names, file_name)) {
		error = error_create(ERROR_REFUSED,
				     "%s would look like a reply to this run, but %s does not list "
				     "it: remove it, or choose another directory",
				     path, index_file_name);
	} else if (is_reply && cleanup->pass == PASS_REMOVE) {
		if (unlinkat(node_fd, file_name, 0) < 0)
			error = error_create_from_errno(errno, "cannot remove the earlier reply %s",
							path);
		/* This fails until the node's directory is empty. */
		unlinkat(cleanup->directory_fd, node_name, AT_REMOVEDIR);
	}
	free(path);
	return error;
}

static struct error *visit_node(const struct reply_cleanup *cleanup, const char *node_name)
{
	int fd = openat(cleanup->directory_fd, node_name, DIRECTORY_FLAGS);
	struct error *error = nullptr;

	if (fd < 0) /* a file, a symbolic link, or an unreadable directory such as lost+found */
		return nullptr;
	DIR *files = memory_check_allocation(fdopendir(fd));

	for (const struct dirent *entry; !error && (entry = readdir(files));)
		error = visit_file(cleanup, fd, node_name, entry->d_name);
	closedir(files);
	return error;
}

static struct error *visit_nodes(const struct reply_cleanup *cleanup)
{
	int fd = openat(cleanup->directory_fd, ".", DIRECTORY_FLAGS);
	struct error *error = nullptr;

	if (fd < 0)
		return error_create_from_errno(errno, "cannot list the directory");
	DIR *nodes = memory_check_allocation(fdopendir(fd));

	for (const struct dirent *entry; !error && (entry = readdir(nodes));)
		if (name_is_valid(entry->d_name))
			error = visit_node(cleanup, entry->d_name);
	closedir(nodes);
	return error;
}

static struct error *remove_stale_replies(struct reply_cleanup *cleanup, FILE *file,
					  const struct source_set_config *sources)
{
	/* A file system that has no locks gives another errno, and is used without one. */
	if (lockf(fileno(file), F_TLOCK, 0) < 0 && (errno == EAGAIN || errno == EACCES))
		return error_create(ERROR_REFUSED,
				    "locked by another sender (use one directory for each sender)");
	struct error *error = read_index(cleanup, file);

	if (!error)
		error = check_sources(cleanup, sources);
	if (!error)
		error = visit_nodes(cleanup);
	cleanup->pass = PASS_REMOVE;
	if (!error)
		error = visit_nodes(cleanup);
	if (!error && ftruncate(fileno(file), 0) < 0)
		error = error_create_from_errno(errno, "cannot truncate %s", index_file_name);
	return error;
}

struct reply_index *reply_index_open(const char *directory, const struct source_set_config *sources,
				     struct error **error)
{
	struct reply_cleanup cleanup = { .directory = directory,
					 .directory_fd = file_system_create_directory(directory) };

	if (cleanup.directory_fd < 0) {
		*error = error_create_from_errno(errno, "cannot open the directory");
		return nullptr;
	}
	int fd = openat(cleanup.directory_fd, index_file_name,
			O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
			DEFFILEMODE);
	FILE *file = fd < 0 ? nullptr : memory_check_allocation(fdopen(fd, "r+"));

	*error = file ? remove_stale_replies(&cleanup, file, sources)
		      : error_create_from_errno(errno, "cannot open %s", index_file_name);
	tdestroy(cleanup.listed_paths.root, free);
	tdestroy(cleanup.expected_names.root, free);
	close(cleanup.directory_fd);
	if (*error) {
		if (file)
			fclose(file);
		return nullptr;
	}
	struct reply_index *index = NEW(struct reply_index);

	index->file = file;
	return index;
}

static const char *assign_subdirectory(struct reply_index *index, const struct node *node)
{
	struct reply_node *entry = RB_FIND(reply_node_id_tree, &index->nodes_by_id,
					   &(struct reply_node){ .id = node->id });

	if (entry)
		return entry->name;
	entry = NEW(struct reply_node);
	*entry = (struct reply_node){ .id = node->id,
				      .name = text_copy(node->name),
				      .last_suffix = 1 };
	RB_INSERT(reply_node_id_tree, &index->nodes_by_id, entry);
	struct reply_node *first = RB_INSERT(reply_node_name_tree, &index->nodes_by_name, entry);

	for (bool is_duplicate = first; is_duplicate;) {
		free(entry->name);
		entry->name =
			text_format("%.*s.%u", MAX_STEM_LENGTH, node->name, ++first->last_suffix);
		is_duplicate = RB_INSERT(reply_node_name_tree, &index->nodes_by_name, entry);
	}
	return entry->name;
}

const char *reply_index_add_reply(struct reply_index *index, const struct node *node,
				  const char *file_name)
{
	const char *subdirectory = assign_subdirectory(index, node);

	if (!index->write_errno &&
	    (fprintf(index->file, "%s/%s%c", subdirectory, file_name, '\0') < 0 ||
	     fflush(index->file) != 0))
		index->write_errno = errno;
	return subdirectory;
}

struct error *reply_index_close(struct reply_index *index)
{
	int number =
		index->write_errno ? index->write_errno : descriptor_flush(fileno(index->file));
	struct reply_node *entry, *next;

	if (fclose(index->file) != 0 && !number)
		number = errno;
	RB_FOREACH_SAFE (entry, reply_node_id_tree, &index->nodes_by_id, next) {
		RB_REMOVE(reply_node_id_tree, &index->nodes_by_id, entry);
		free(entry->name);
		free(entry);
	}
	free(index);
	return number ? error_create_from_errno(number, "cannot write the index") : nullptr;
}

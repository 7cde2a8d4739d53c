#include "os/atomic_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_metadata.h"
#include "os/partial_file.h"
#include "os/prefix_stream.h"
#include "os/tree_archiver.h"
#include "os/tree_extractor.h"
#include "os/tree_journal.h"

constexpr size_t COMPARE_BUFFER_SIZE = 256 * KIB;

struct atomic_directory {
	char *directory, *subdirectory, *name, *path;
	struct id path_hash;
	enum path_trust trust;
	bool can_replace;
	int parent_fd;
	struct partial_file root; /* the new tree; none once it has its final name */
	struct partial_file kept; /* a stale tree, or none */
	int journal_fd;           /* of `kept` */
	int final_fd; /* of the tree that had the final name; it locks one that is replaced */
	atomic_bool is_cancelled;

	/* Of a repeatable pipe. */
	char *pipe_name; /* nullptr for any other */
	bool has_journal;
	struct file_owner owner;
	struct timespec modification_time;
};

struct atomic_directory *atomic_directory_create(const struct atomic_directory_config *config)
{
	struct atomic_directory *tree = NEW(struct atomic_directory);

	*tree = (struct atomic_directory){
		.directory = text_copy(config->directory),
		.subdirectory = config->subdirectory ? text_copy(config->subdirectory) : nullptr,
		.name = text_copy(config->name),
		.path = text_copy(config->path),
		.path_hash = config->path_hash,
		.trust = config->trust,
		.can_replace = config->can_replace,
		.parent_fd = -1,
		.final_fd = -1,
		.journal_fd = -1,
	};
	if (config->repeatable_pipe &&
	    attribute_list_get_directory(&config->repeatable_pipe->attributes, &tree->owner)) {
		tree->pipe_name = text_copy(config->repeatable_pipe->name);
		tree->has_journal = config->has_journal;
		tree->modification_time =
			file_metadata_get(config->repeatable_pipe).modification_time;
	}
	return tree;
}

static struct final_name get_final_name(const struct atomic_directory *tree)
{
	return (struct final_name){ tree->parent_fd, tree->name, tree->path_hash };
}

static int open_tree(const struct atomic_directory *tree, const char *name)
{
	return openat(tree->parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int open_journal(const struct atomic_directory *tree, const struct partial_file *partial,
			int flags)
{
	char *name = text_format("%s" JOURNAL_SUFFIX, partial->name);
	int fd = openat(tree->parent_fd, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
			S_IRUSR | S_IWUSR);

	free(name);
	return fd;
}

/* The time of its root shows whether the tree at the final name can be the result of this pipe. */
static bool try_open_final_tree(struct atomic_directory *tree, const struct stat *status)
{
	if (tree->pipe_name && timespeccmp(&status->st_mtim, &tree->modification_time, ==))
		tree->final_fd = open_tree(tree, tree->name);
	return tree->final_fd >= 0;
}

/* Predicts the failures that atomic_directory_commit() would report only after the transfer. */
static struct error *check_final_name(struct atomic_directory *tree)
{
	struct stat status;
	bool exists = fstatat(tree->parent_fd, tree->name, &status, AT_SYMLINK_NOFOLLOW) == 0;

	if (!exists && errno != ENOENT)
		return error_create_from_errno(errno, "cannot create %s", tree->path);
	if (exists && !try_open_final_tree(tree, &status) && !tree->can_replace)
		return file_system_create_exists_error(tree->path);
	int error = partial_file_check_rename(get_final_name(tree), RENAME_MODE_REPLACE);

	return error ? error_create_from_errno(error, "cannot %s %s", exists ? "replace" : "create",
					       tree->path)
		     : nullptr;
}

static struct error *remove_partial(const struct atomic_directory *tree,
				    struct partial_file *partial)
{
	int code = partial->name ? partial_file_remove(partial) : 0;
	struct error *error = code ? error_create_from_errno(code, "cannot remove %s next to %s",
							     partial->name, tree->path)
				   : nullptr;

	partial_file_release(partial);
	return error;
}

struct error *atomic_directory_open(struct atomic_directory *tree)
{
	struct error *error = partial_file_check_name(tree->name, tree->path);

	if (error)
		return error;
	int fd = file_system_open_sink_directory(tree->directory, tree->subdirectory, tree->trust);

	if (fd < 0)
		return error_create_from_errno(errno, "cannot open the directory of %s",
					       tree->path);
	tree->parent_fd = fd;
	/* This is first, so that a stale tree is removed even if the pipe is refused. */
	tree->kept = partial_file_claim(get_final_name(tree),
					tree->pipe_name ? PARTIAL_TREE : PARTIAL_NONE);
	if (tree->kept.name && tree->has_journal)
		tree->journal_fd = open_journal(tree, &tree->kept, O_RDONLY);
	return check_final_name(tree);
}

/* Owners are not kept, so every entry is given that of the source's root. */
static struct tree_archiver *create_archiver(const struct atomic_directory *tree, int fd,
					     struct tree_archiver_config config)
{
	config.fd = fd;
	config.path = tree->path;
	config.name = tree->pipe_name;
	config.owner = &tree->owner;
	return tree_archiver_create(&config);
}

static struct input_stream *open_kept_archive(const struct atomic_directory *tree,
					      enum replay_mode mode)
{
	if (tree->kept.name)
		return tree_journal_open_replay(tree->journal_fd, tree->kept.fd, mode);
	struct tree_archiver_config config = { .mode = ARCHIVE_KEPT };

	return tree->final_fd >= 0
		       ? tree_archiver_get_stream(create_archiver(tree, tree->final_fd, config))
		       : nullptr;
}

struct input_stream *atomic_directory_open_kept_archive(const struct atomic_directory *tree)
{
	return open_kept_archive(tree, REPLAY_KEEP_FILES);
}

/* `config.mode` applies only to a partial tree. */
static struct unit_stream *open_kept_units(const struct atomic_directory *tree,
					   struct tree_archiver_config config)
{
	int fd = tree->kept.name ? tree->kept.fd : tree->final_fd;

	if (!tree->kept.name)
		config.mode = ARCHIVE_KEPT;
	return fd >= 0 ? tree_archiver_get_units(create_archiver(tree, fd, config)) : nullptr;
}

struct unit_stream *atomic_directory_open_kept_units(const struct atomic_directory *tree)
{
	return open_kept_units(tree, (struct tree_archiver_config){ .mode = ARCHIVE_KEPT });
}

static struct error *create_root(struct atomic_directory *tree,
				 struct tree_extractor_config *config)
{
	int error = partial_file_create(get_final_name(tree), PARTIAL_TREE, S_IRWXU, &tree->root);

	if (error)
		return error_create_from_errno(error, "cannot create its partial tree");
	config->root_fd = tree->root.fd;
	if (!tree->has_journal)
		return nullptr;
	int fd = open_journal(tree, &tree->root, O_WRONLY | O_CREAT | O_EXCL);

	/* Without a journal, the tree is merely not continued. */
	config->journal = fd >= 0 ? memory_check_allocation(fdopen(fd, "w")) : nullptr;
	return nullptr;
}

/* `prefix` is the first part of the archive, or nullptr. */
static struct error *extract_archive(struct atomic_directory *tree, struct input_stream *prefix,
				     int archive_fd)
{
	struct tree_extractor_config config = { prefix, .archive_fd = archive_fd };
	struct error *error = create_root(tree, &config);

	if (!error)
		error = tree_extractor_run(&config);
	if (config.journal)
		fclose(config.journal);
	return error;
}

static struct error *extract_after_prefix(struct atomic_directory *tree,
					  const struct prefix *prefix, int archive_fd)
{
	struct input_stream *kept = open_kept_archive(tree, REPLAY_REMOVE_FILES);
	struct input_stream *verified = prefix_stream_create(kept, prefix);
	struct error *error = extract_archive(tree, verified, archive_fd);

	input_stream_destroy(verified);
	input_stream_destroy(kept);
	return error;
}

/* The records of a delta are small, so they are read through a buffer. */
struct buffered_input {
	struct input_stream stream;
	FILE *file;
};

static size_t read_buffered_input(struct input_stream *stream, struct iovec buffer,
				  struct error **error)
{
	FILE *file = CONTAINER_OF(stream, struct buffered_input, stream)->file;
	size_t size = fread(buffer.iov_base, 1, buffer.iov_len, file);

	if (ferror(file))
		*error = error_create_from_errno(errno, "cannot read the delta");
	return *error ? 0 : size;
}

static struct error *extract_delta(struct atomic_directory *tree, int delta_fd)
{
	int fd = fcntl(delta_fd, F_DUPFD_CLOEXEC, 0);

	if (fd < 0)
		return error_create_from_errno(errno, "cannot read the delta");
	struct buffered_input delta = { .stream.read = read_buffered_input,
					.file = memory_check_allocation(fdopen(fd, "r")) };
	struct unit_stream *kept = open_kept_units(
		tree, (struct tree_archiver_config){ .mode = ARCHIVE_AND_REMOVE_KEPT,
						     .is_cancelled = &tree->is_cancelled });
	struct input_stream *archive = delta_create_decoder(&delta.stream, kept);
	struct error *error = extract_archive(tree, archive, delta_fd);

	input_stream_destroy(archive);
	unit_stream_destroy(kept);
	fclose(delta.file);
	return error;
}

struct error *atomic_directory_extract(struct atomic_directory *tree, const struct seek *seek,
				       int archive_fd)
{
	struct error *error;

	if (seek->is_delta) {
		error = extract_delta(tree, archive_fd);
	} else if (seek->prefix.size > 0) {
		error = extract_after_prefix(tree, &seek->prefix, archive_fd);
	} else {
		free(remove_partial(tree, &tree->kept)); /* the new tree may need its space */
		error = extract_archive(tree, nullptr, archive_fd);
	}
	return error_add_prefix(error, "cannot extract to %s", tree->path);
}

void atomic_directory_cancel(struct atomic_directory *tree)
{
	tree->is_cancelled = true;
}

/* Whether the tree at the final name has the entries, data and metadata of the new one. */
static bool is_final_tree_equal(const struct atomic_directory *tree)
{
	struct tree_archiver_config config = { .mode = ARCHIVE_SOURCE };
	struct tree_archiver *old_archiver = create_archiver(tree, tree->final_fd, config);
	struct tree_archiver *new_archiver = create_archiver(tree, tree->root.fd, config);
	uint8_t *old_data = memory_reallocate(nullptr, 2, COMPARE_BUFFER_SIZE);
	uint8_t *new_data = old_data + COMPARE_BUFFER_SIZE;
	struct error *old_error = nullptr, *new_error = nullptr;
	bool is_equal = true;

	for (size_t size = 1; is_equal && size > 0;) {
		size = tree_archiver_read(
			old_archiver, (struct iovec){ old_data, COMPARE_BUFFER_SIZE }, &old_error);
		is_equal = tree_archiver_read(new_archiver,
					      (struct iovec){ new_data, COMPARE_BUFFER_SIZE },
					      &new_error) == size &&
			   !old_error && !new_error && memcmp(old_data, new_data, size) == 0;
	}
	free(old_error);
	free(new_error);
	free(old_data);
	tree_archiver_destroy(old_archiver);
	tree_archiver_destroy(new_archiver);
	return is_equal;
}

/* An equal tree is left as it is. Whoever made it may not have flushed it. */
static struct error *accept_final_tree(const struct atomic_directory *tree)
{
	if (!file_system_is_path_of(tree->parent_fd, tree->name, AT_SYMLINK_NOFOLLOW,
				    tree->final_fd) ||
	    !is_final_tree_equal(tree))
		return file_system_create_exists_error(tree->path);
	return syncfs(tree->final_fd) == 0
		       ? nullptr
		       : error_create_from_errno(errno, "cannot flush %s", tree->path);
}

static struct error *exchange_trees(struct atomic_directory *tree)
{
	descriptor_close_fd(tree->final_fd);
	tree->final_fd = open_tree(tree, tree->name);
	if (tree->final_fd >= 0)
		flock(tree->final_fd, LOCK_EX | LOCK_NB);
	if (renameat2(tree->parent_fd, tree->root.name, tree->parent_fd, tree->name,
		      RENAME_EXCHANGE) == 0)
		return nullptr;
	if (errno == EINVAL)
		return error_create(ERROR_SYSTEM,
				    "cannot replace %s: its file system cannot exchange two names "
				    "atomically (remove it first)",
				    tree->path);
	return error_create_from_errno(errno, "cannot replace %s", tree->path);
}

static struct error *rename_tree(struct atomic_directory *tree)
{
	int error = file_system_rename(tree->parent_fd, tree->root.name, tree->name,
				       RENAME_MODE_NO_REPLACE);

	if (error == EEXIST)
		return tree->can_replace ? exchange_trees(tree) : accept_final_tree(tree);
	if (error)
		return error_create_from_errno(error, "cannot rename the finished tree to %s",
					       tree->path);
	partial_file_release(&tree->root);
	return nullptr;
}

struct error *atomic_directory_commit(struct atomic_directory *tree)
{
	bool has_same_parent =
		file_system_is_sink_directory(tree->directory, tree->subdirectory, tree->parent_fd);

	if (!partial_file_has_name(&tree->root))
		partial_file_release(&tree->root);
	if (!has_same_parent || !tree->root.name)
		return error_create(ERROR_SYSTEM, "the %s of %s was removed or replaced",
				    has_same_parent ? "temporary tree" : "directory", tree->path);
	partial_file_remove_journal(&tree->root);
	struct error *error = rename_tree(tree);

	if (error)
		return error;
	int flush_error = descriptor_flush(tree->parent_fd);

	return flush_error ? error_create_from_errno(flush_error,
						     "cannot flush the directory of %s", tree->path)
			   : nullptr;
}

struct error *atomic_directory_close(struct atomic_directory *tree, enum partial_tree_policy policy)
{
	struct error *error = nullptr;

	if (policy == PARTIAL_TREE_REMOVE || !tree->pipe_name) {
		error = remove_partial(tree, &tree->root);
		error_keep_first(&error, remove_partial(tree, &tree->kept));
	}
	partial_file_release(&tree->root);
	partial_file_release(&tree->kept);
	descriptor_close_fd(tree->journal_fd);
	descriptor_close_fd(tree->final_fd);
	descriptor_close_fd(tree->parent_fd);
	free(tree->directory);
	free(tree->subdirectory);
	free(tree->name);
	free(tree->path);
	free(tree->pipe_name);
	free(tree);
	return error;
}

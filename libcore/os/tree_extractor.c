#define LIBBSD_NETBSD_VIS 1
#include "os/tree_extractor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/xattr.h>
#include <locale.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <vis.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/archive_library.h"
#include "os/descriptor.h"
#include "os/file_metadata.h"
#include "os/file_system.h"
#include "os/tree_journal.h"

constexpr size_t READ_SIZE = 256 * KIB;
constexpr uint64_t MIN_WRITE_BEHIND_BYTES = 64 * KIB; /* at the end of a file */

/* These bound the memory for one header with its map of holes, and for each open directory. */
constexpr size_t MAX_HEADER_BYTES = 2 * MIB;
constexpr size_t MAX_DEFAULT_ACL_SIZE = 8 * KIB;

/* A tree with more files and directories than this is flushed by one syncfs(), where that works. */
constexpr size_t MAX_UNFLUSHED_COUNT = 32;

#define PRIVILEGED_HINT ", which is never taken from a sender (the sink exec:'tar xp' restores it)"

/* A directory on the path to the current entry. It gets its metadata after its last entry. */
struct target_directory {
	int fd;
	size_t path_length; /* within the `directory_path` of the extractor */
	struct file_metadata metadata;
	uint8_t *default_acl; /* or nullptr; the entries must not inherit it */
	size_t default_acl_size;
};

struct tree_extractor {
	struct archive_library library;
	struct archive *reader;
	struct archive_entry *entry;
	struct error *error;
	char *path; /* of the current entry, without trailing slashes */

	struct input_stream *prefix; /* nullptr once it has ended */
	int archive_fd;
	struct tree_journal journal;
	uint8_t *buffer;
	size_t input_allowance; /* the bytes that may still be read for the current header */

	int root_fd;
	struct target_directory *directories;
	size_t depth;
	char *directory_path; /* of the last of `directories` */

	int unflushed_fds[MAX_UNFLUSHED_COUNT];
	size_t unflushed_count;
	bool needs_syncfs;
};

/* Latches a failure of the current entry, and returns false. */
static bool fail_entry(struct tree_extractor *extractor, enum error_code code, const char *cause)
{
	error_keep_first(&extractor->error,
			 archive_create_entry_error(code, extractor->path, cause));
	return false;
}

static bool refuse_entry(struct tree_extractor *extractor, const char *cause)
{
	return fail_entry(extractor, ERROR_REFUSED, cause);
}

/* Latches errno, with which `action` has failed for the current entry, and returns false. */
static bool fail_system_call(struct tree_extractor *extractor, const char *action)
{
	char *cause = text_format("cannot %s: %s", action, strerror(errno));

	fail_entry(extractor, ERROR_SYSTEM, cause);
	free(cause);
	return false;
}

static bool fail_archive(struct tree_extractor *extractor, const char *detail)
{
	char *cause = text_format("invalid archive at or after this entry: %s", detail);

	if (extractor->path)
		fail_entry(extractor, ERROR_INVALID, cause);
	else
		error_keep_first(&extractor->error,
				 error_create(ERROR_INVALID, "invalid archive: %s", detail));
	free(cause);
	return false;
}

static bool fail_reader(struct tree_extractor *extractor)
{
	return fail_archive(extractor,
			    archive_library_describe_error(&extractor->library, extractor->reader));
}

/* Returns 0 at the end of the archive, and after a failure. */
static size_t fill_buffer(struct tree_extractor *extractor, size_t capacity)
{
	size_t size = 0;

	while (extractor->prefix && size < capacity) {
		size_t part_size = extractor->prefix->read(
			extractor->prefix,
			(struct iovec){ extractor->buffer + size, capacity - size },
			&extractor->error);

		size += part_size;
		if (part_size == 0)
			extractor->prefix = nullptr;
	}
	if (extractor->error || size > 0)
		return extractor->error ? 0 : size;
	ssize_t read_size =
		TEMP_FAILURE_RETRY(read(extractor->archive_fd, extractor->buffer, capacity));

	if (read_size < 0)
		extractor->error = error_create_from_errno(errno, "cannot read the archive");
	return (size_t)MAX(read_size, 0);
}

static la_ssize_t read_input(struct archive *, void *context, const void **data)
{
	struct tree_extractor *extractor = context;

	if (extractor->input_allowance == 0)
		fail_archive(extractor, "a header is larger than 2M");
	if (extractor->error)
		return -1;
	tree_journal_end_input(&extractor->journal);
	size_t size = fill_buffer(extractor, MIN(READ_SIZE, extractor->input_allowance));

	tree_journal_begin_input(&extractor->journal, extractor->buffer, size);
	if (extractor->input_allowance != SIZE_MAX)
		extractor->input_allowance -= size;
	*data = extractor->buffer;
	return extractor->error ? -1 : (la_ssize_t)size;
}

/* Closes the descriptors that wait for a flush, and first flushes them if `should_flush`. */
static void close_unflushed(struct tree_extractor *extractor, bool should_flush)
{
	for (size_t i = 0; i < extractor->unflushed_count; i++) {
		int error = should_flush ? descriptor_flush(extractor->unflushed_fds[i]) : 0;

		if (close(extractor->unflushed_fds[i]) < 0 && !error)
			error = errno;
		if (error)
			error_keep_first(&extractor->error,
					 error_create_from_errno(error, "cannot flush a file"));
	}
	extractor->unflushed_count = 0;
}

/* Takes over `fd`, of a finished file or directory. */
static bool schedule_flush(struct tree_extractor *extractor, int fd)
{
	if (extractor->needs_syncfs)
		return close(fd) == 0 || fail_system_call(extractor, "close it");
	extractor->unflushed_fds[extractor->unflushed_count++] = fd;
	if (extractor->unflushed_count == MAX_UNFLUSHED_COUNT) {
		extractor->needs_syncfs = file_system_has_durable_syncfs(extractor->root_fd);
		close_unflushed(extractor, !extractor->needs_syncfs);
	}
	return !extractor->error;
}

static struct file_metadata get_metadata(const struct stat *status)
{
	return (struct file_metadata){ status->st_mode & ALLPERMS,
				       .modification_time = status->st_mtim };
}

static bool apply_metadata(struct tree_extractor *extractor, int fd,
			   const struct file_metadata *metadata)
{
	if (fchmod(fd, metadata->permissions) < 0 && !file_system_is_unsupported_error(errno))
		return fail_system_call(extractor, "set its mode");
	errno = file_metadata_apply_time(metadata, fd);
	return errno == 0 || fail_system_call(extractor, "set its modification time");
}

static bool set_attribute(struct tree_extractor *extractor, int fd, const char *name,
			  const void *value, size_t size)
{
	return fsetxattr(fd, name, value, size, 0) == 0 ||
	       fail_system_call(extractor, "set an extended attribute or ACL");
}

/* libarchive percent-encodes the name of a SCHILY.xattr record, and does not decode it. */
static bool set_user_attribute(struct tree_extractor *extractor, int fd, const char *encoded_name,
			       const void *value, size_t size)
{
	char name[XATTR_NAME_MAX + 1];

	if (strnunvisx(name, sizeof(name), encoded_name, VIS_HTTPSTYLE) < 0)
		return refuse_entry(extractor, "the name of an extended attribute is invalid");
	return set_attribute(extractor, fd, name, value, size);
}

static bool defer_default_acl(struct tree_extractor *extractor, struct target_directory *directory,
			      const void *value, size_t size)
{
	if (!directory || size == 0 || size > MAX_DEFAULT_ACL_SIZE)
		return refuse_entry(extractor, "its default ACL is invalid, or larger than 8K");
	directory->default_acl = memory_reallocate(directory->default_acl, size, 1);
	directory->default_acl_size = size;
	memcpy(directory->default_acl, value, size);
	return true;
}

/* `directory` is nullptr unless the entry is one. */
static bool apply_attributes(struct tree_extractor *extractor, int fd,
			     struct target_directory *directory)
{
	const struct archive_library *library = &extractor->library;
	const void *value, *acl = nullptr;
	size_t size, acl_size = 0;
	const char *name;

	library->archive_entry_xattr_reset(extractor->entry);
	while (!extractor->error && library->archive_entry_xattr_next(
					    extractor->entry, &name, &value, &size) == ARCHIVE_OK) {
		if (text_skip_prefix(name, XATTR_USER_PREFIX)) {
			set_user_attribute(extractor, fd, name, value, size);
		} else if (strcmp(name, XATTR_NAME_CAPS) == 0) {
			refuse_entry(extractor, "it has a file capability" PRIVILEGED_HINT);
		} else if (strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) == 0) {
			defer_default_acl(extractor, directory, value, size);
		} else if (strcmp(name, XATTR_NAME_POSIX_ACL_ACCESS) == 0) {
			acl = value;
			acl_size = size;
		}
	}
	if (extractor->error || !acl)
		return !extractor->error;
	/* The ACL is last, because it sets the mode. A directory stays private until it is left. */
	return set_attribute(extractor, fd, XATTR_NAME_POSIX_ACL_ACCESS, acl, acl_size) &&
	       (!directory || fchmod(fd, S_IRWXU) == 0 ||
		fail_system_call(extractor, "set its mode"));
}

/* Takes over `fd`, which is -1 if it could not be opened. */
static bool enter_directory(struct tree_extractor *extractor, int fd, const struct stat *status)
{
	if (fd < 0)
		return fail_system_call(extractor, "create it");
	ARRAY_APPEND(extractor->directories, extractor->depth,
		     (struct target_directory){ .fd = fd,
						.path_length = strlen(extractor->path),
						.metadata = get_metadata(status) });
	free(extractor->directory_path);
	extractor->directory_path = text_copy(extractor->path);
	return apply_attributes(extractor, fd, &extractor->directories[extractor->depth - 1]);
}

static void leave_directory(struct tree_extractor *extractor)
{
	struct target_directory *directory = &extractor->directories[--extractor->depth];
	char *entry_path = extractor->path;

	extractor->directory_path[directory->path_length] = '\0';
	extractor->path = extractor->directory_path;
	if (!extractor->error &&
	    (!directory->default_acl ||
	     set_attribute(extractor, directory->fd, XATTR_NAME_POSIX_ACL_DEFAULT,
			   directory->default_acl, directory->default_acl_size)) &&
	    apply_metadata(extractor, directory->fd, &directory->metadata))
		schedule_flush(extractor, directory->fd);
	else
		close(directory->fd);
	extractor->path = entry_path;
	free(directory->default_acl);
}

static bool write_file_data(struct tree_extractor *extractor, int fd, off_t file_size)
{
	uint64_t unsynced_size = 0;
	off_t end = 0;
	const void *data;
	size_t size;
	la_int64_t offset;
	int result;

	while ((result = extractor->library.archive_read_data_block(extractor->reader, &data, &size,
								    &offset)) == ARCHIVE_OK) {
		if (size == 0)
			continue;
		if (offset < end || offset > file_size || size > (uint64_t)(file_size - offset))
			return refuse_entry(extractor, "its map of holes is invalid");
		if (offset > end && lseek(fd, offset, SEEK_SET) < 0) {
			errno = EFBIG;
			return fail_system_call(extractor, "write it");
		}
		errno = descriptor_write_bytes(fd, data, size);
		if (errno)
			return fail_system_call(extractor, "write it");
		tree_journal_record_data(&extractor->journal, (struct iovec){ (void *)data, size },
					 strchr(extractor->path, '/') + 1, (uint64_t)offset);
		end = offset + (off_t)size;
		unsynced_size += size;
		if (unsynced_size >= WRITE_BEHIND_BYTES) {
			sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
			unsynced_size = 0;
		}
	}
	if (result != ARCHIVE_EOF)
		return fail_reader(extractor);
	/* Kept files are copied at once, so the disk can write them while the rest arrives. */
	if (extractor->prefix && unsynced_size >= MIN_WRITE_BEHIND_BYTES)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
	return end == file_size || ftruncate(fd, file_size) == 0 ||
	       fail_system_call(extractor, "write it");
}

/* Creates a regular file or a FIFO. */
static bool create_file(struct tree_extractor *extractor, int parent_fd, const char *name,
			const struct stat *status)
{
	struct file_metadata metadata = get_metadata(status);
	bool is_fifo = S_ISFIFO(status->st_mode);
	int fd = -1;

	if (status->st_mode & (S_ISUID | S_ISGID))
		return refuse_entry(extractor, "it has a set-uid or set-gid bit" PRIVILEGED_HINT);
	if (!is_fifo)
		fd = openat(parent_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			    S_IRUSR | S_IWUSR);
	else if (mkfifoat(parent_fd, name, S_IRUSR | S_IWUSR) == 0)
		fd = openat(parent_fd, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return fail_system_call(extractor, "create it");
	if ((is_fifo || write_file_data(extractor, fd, status->st_size)) &&
	    apply_attributes(extractor, fd, nullptr) && apply_metadata(extractor, fd, &metadata))
		return schedule_flush(extractor, fd);
	close(fd);
	return false;
}

static bool create_directory(struct tree_extractor *extractor, int parent_fd, const char *name,
			     const struct stat *status)
{
	if (extractor->depth > MAX_TREE_DEPTH)
		return fail_entry(extractor, ERROR_LIMIT, "it is more than 2048 directories deep");
	if (mkdirat(parent_fd, name, S_IRWXU) < 0)
		return fail_system_call(extractor, "create it");
	return enter_directory(
		extractor, openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
		status);
}

static bool create_symbolic_link(struct tree_extractor *extractor, int parent_fd, const char *name,
				 const struct stat *status)
{
	const char *target = extractor->library.archive_entry_symlink(extractor->entry);
	const struct timespec times[] = { { .tv_nsec = UTIME_NOW }, status->st_mtim };

	if (symlinkat(target ? target : "", parent_fd, name) < 0)
		return fail_system_call(extractor, "create it");
	return utimensat(parent_fd, name, times, AT_SYMLINK_NOFOLLOW) == 0 ||
	       file_system_is_unsupported_error(errno) ||
	       fail_system_call(extractor, "set its modification time");
}

/* Whether `path` is relative, and each of its components is a name other than . and .. */
static bool is_normalized_path(const char *path)
{
	for (const char *component = path;; component++) {
		size_t length = strcspn(component, "/");

		if (length <= 2 && strspn(component, ".") == length)
			return false;
		component += length;
		if (*component == '\0')
			return true;
	}
}

/* Whether `path` is below the directory at `index` of `directories`. */
static bool is_below_directory(const struct tree_extractor *extractor, size_t index,
			       const char *path)
{
	size_t length = extractor->directories[index].path_length;

	return strncmp(path, extractor->directory_path, length) == 0 && path[length] == '/';
}

static bool create_hard_link(struct tree_extractor *extractor, int parent_fd, const char *name,
			     const char *target)
{
	if (!is_normalized_path(target) || !is_below_directory(extractor, 0, target))
		return refuse_entry(extractor, "it is a hard link to a path outside the tree");
	int fd = file_system_open_parent_beneath(extractor->root_fd, strchr(target, '/') + 1);

	if (fd < 0 || linkat(fd, basename(target), parent_fd, name, 0) < 0)
		fail_system_call(extractor, "link it to an earlier file of the tree");
	descriptor_close_fd(fd);
	return !extractor->error;
}

/* The root must not pass on an ACL that it has inherited from the receiver's directory. */
static bool enter_root(struct tree_extractor *extractor, const struct stat *status)
{
	static const char *const acl_names[] = { XATTR_NAME_POSIX_ACL_ACCESS,
						 XATTR_NAME_POSIX_ACL_DEFAULT };

	if (!S_ISDIR(status->st_mode) || strchr(extractor->path, '/'))
		return refuse_entry(extractor, "the first entry is not a top-level directory");
	for (size_t i = 0; i < COUNT_OF(acl_names); i++)
		if (fremovexattr(extractor->root_fd, acl_names[i]) < 0 && errno != ENODATA &&
		    !file_system_is_unsupported_error(errno))
			return fail_system_call(extractor, "remove an inherited ACL");
	return enter_directory(extractor, fcntl(extractor->root_fd, F_DUPFD_CLOEXEC, 0), status);
}

static bool extract_entry(struct tree_extractor *extractor)
{
	const struct stat *status = memory_check_allocation(
		(void *)extractor->library.archive_entry_stat(extractor->entry));
	const char *link_target = extractor->library.archive_entry_hardlink(extractor->entry);

	if (!is_normalized_path(extractor->path))
		return refuse_entry(extractor,
				    "its path is absolute, or has an empty, . or .. component");
	if (extractor->depth == 0)
		return enter_root(extractor, status);
	if (!is_below_directory(extractor, 0, extractor->path))
		return refuse_entry(extractor, "it is outside the tree");
	while (!is_below_directory(extractor, extractor->depth - 1, extractor->path))
		leave_directory(extractor);
	const struct target_directory *parent = &extractor->directories[extractor->depth - 1];
	const char *name = extractor->path + parent->path_length + 1;

	if (extractor->error)
		return false;
	if (strchr(name, '/'))
		return refuse_entry(extractor, "its parent is not a directory of the tree, or the "
					       "archive is not in depth-first order");
	if (link_target && status->st_size != 0)
		return refuse_entry(extractor, "it is a hard link with data");
	if (link_target)
		return create_hard_link(extractor, parent->fd, name, link_target);
	if (S_ISDIR(status->st_mode))
		return create_directory(extractor, parent->fd, name, status);
	if (S_ISLNK(status->st_mode))
		return create_symbolic_link(extractor, parent->fd, name, status);
	if (S_ISREG(status->st_mode) || S_ISFIFO(status->st_mode))
		return create_file(extractor, parent->fd, name, status);
	return refuse_entry(extractor, "it is a device" PRIVILEGED_HINT);
}

/* Returns false at the end of the archive, and after a failure. */
static bool read_header(struct tree_extractor *extractor)
{
	const struct archive_library *library = &extractor->library;

	extractor->input_allowance = MAX_HEADER_BYTES;
	int result = library->archive_read_next_header(extractor->reader, &extractor->entry);

	extractor->input_allowance = SIZE_MAX;
	if (result == ARCHIVE_EOF)
		return extractor->depth == 0 && fail_archive(extractor, "it has no entry");
	/* This warning means that a name is not ASCII, and so has been left as it is. */
	if (result != ARCHIVE_OK &&
	    (result != ARCHIVE_WARN || library->archive_errno(extractor->reader) != EILSEQ))
		return fail_reader(extractor);
	const char *path = library->archive_entry_pathname(extractor->entry);
	size_t length = path ? strlen(path) : 0;

	while (length > 1 && path[length - 1] == '/')
		length--;
	free(extractor->path);
	extractor->path = text_copy_prefix(path ? path : "", length);
	return true;
}

static void extract_archive(struct tree_extractor *extractor)
{
	const struct archive_library *library = &extractor->library;
	struct archive *reader = extractor->reader;

	/* With this option, data after the end-of-archive marker is checked, and not ignored. */
	if (library->archive_read_support_format_tar(reader) != ARCHIVE_OK ||
	    library->archive_read_set_options(reader, "read_concatenated_archives") != ARCHIVE_OK ||
	    library->archive_read_open(reader, extractor, nullptr, read_input, nullptr) !=
		    ARCHIVE_OK)
		fail_reader(extractor);
	while (!extractor->error && read_header(extractor))
		extract_entry(extractor);
	tree_journal_end_input(&extractor->journal);
	while (extractor->depth > 0)
		leave_directory(extractor);
	close_unflushed(extractor, !extractor->error);
	if (!extractor->error && extractor->needs_syncfs && syncfs(extractor->root_fd) < 0)
		extractor->error = error_create_from_errno(errno, "cannot flush the file system");
}

struct error *tree_extractor_run(const struct tree_extractor_config *config)
{
	struct tree_extractor extractor = { .prefix = config->prefix,
					    .archive_fd = config->archive_fd,
					    .journal.file = config->journal,
					    .root_fd = config->root_fd,
					    .input_allowance = SIZE_MAX };
	struct error *error = archive_library_load(&extractor.library);

	if (error)
		return error;
	/* In any other locale, libarchive would convert names, and normalize them to NFC. */
	locale_t locale = memory_check_allocation(newlocale(LC_CTYPE_MASK, "C", nullptr));
	locale_t old_locale = uselocale(locale);

	extractor.buffer = memory_reallocate(nullptr, READ_SIZE, 1);
	extractor.reader = memory_check_allocation(extractor.library.archive_read_new());
	extract_archive(&extractor);
	extractor.library.archive_read_free(extractor.reader);
	uselocale(old_locale);
	freelocale(locale);
	free(extractor.buffer);
	free(extractor.directories);
	free(extractor.directory_path);
	free(extractor.path);
	return extractor.error;
}

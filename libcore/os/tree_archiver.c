#include "os/tree_archiver.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <string.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "base/units.h"
#include "os/archive_library.h"
#include "os/descriptor.h"
#include "os/directory_listing.h"
#include "os/file_system.h"
#include "os/hard_link_table.h"
#include "os/sparse_file.h"

constexpr size_t READ_SIZE = 128 * KIB;
constexpr size_t MAX_EXTENT_COUNT = 16384; /* of one file; later holes are read as zeroes */

/* A directory may use half of what its ancestors leave of this, and at least the minimum. */
constexpr size_t MAX_TOTAL_LISTING_BYTES = 32 * MIB;
constexpr size_t MIN_LISTING_BYTES = 64 * KIB;

/* pax stores names as UTF-8, unless a header marks them as binary, which makes GNU tar warn. */
enum name_encoding : uint8_t { ENCODING_UTF8, ENCODING_BINARY, ENCODING_COUNT };

enum archiver_state : uint8_t {
	ARCHIVER_NEW,
	ARCHIVER_BETWEEN_ENTRIES,
	ARCHIVER_IN_FILE,
	ARCHIVER_FINISHED,
};

struct source_directory {
	struct directory_listing listing; /* this struct owns its `fd` */
	struct stat status;
	size_t path_length;
	size_t ancestor_listing_bytes;
};

struct file_extent {
	off_t start, end;
};

struct source_file {
	int fd;
	struct stat status;
	off_t offset;
	struct file_extent *extents; /* the ranges with data; the last one ends at end of file */
	size_t extent_count, extent_index;
};

struct tree_archiver {
	struct input_stream stream;
	struct unit_stream units;
	enum archiver_mode mode;
	const atomic_bool *is_cancelled;
	struct archive_library library;
	struct archive *writers[ENCODING_COUNT]; /* unbuffered, so their entries can alternate */
	struct archive *writer;                  /* of the current entry */
	struct archive_entry *entry;
	locale_t locale;
	enum archiver_state state;
	struct error *error;

	int root_fd;
	char *root_path;
	char *root_name;
	struct stat output_status;
	bool has_owner;
	struct file_owner owner;
	char *path;                           /* of the current entry, in the archive */
	struct source_directory *directories; /* from the root to the current entry */
	size_t depth;
	struct source_file file;
	struct hard_link_table *hard_links;
	char *first_socket_path;
	uint64_t socket_count;

	uint64_t skip_size;
	uint32_t checksum; /* of all output so far */
	uint32_t expected_checksum;
	bool has_expected_checksum;

	struct iovec free_space; /* of the caller's buffer */
	uint8_t *overflow;       /* output that did not fit there */
	size_t overflow_offset, overflow_size, overflow_capacity;
	char *scratch; /* READ_SIZE + 1 bytes */
};

static_assert(READ_SIZE >= XATTR_LIST_MAX + XATTR_SIZE_MAX && READ_SIZE > PATH_MAX);
static_assert(UNIT_DATA_SIZE % READ_SIZE == 0);

struct tree_archiver *tree_archiver_create(const struct tree_archiver_config *config)
{
	struct tree_archiver *archiver = NEW(struct tree_archiver);
	size_t root_length = strlen(config->path);

	while (root_length > 1 && config->path[root_length - 1] == '/')
		root_length--;
	*archiver = (struct tree_archiver){
		.root_fd = fcntl(config->fd, F_DUPFD_CLOEXEC, 0),
		.mode = config->mode,
		.is_cancelled = config->is_cancelled,
		.has_owner = config->owner != nullptr,
		.owner = config->owner ? *config->owner : (struct file_owner){},
		.root_path = text_copy_prefix(config->path, root_length),
		.root_name = text_copy(config->name),
		.output_status = config->output_status,
		.path = text_copy(config->name),
		.file.fd = -1,
		.hard_links = hard_link_table_create(),
	};
	return archiver;
}

struct tree_archiver *tree_archiver_clone(const struct tree_archiver *original)
{
	return tree_archiver_create(&(struct tree_archiver_config){
		.fd = original->root_fd,
		.path = original->root_path,
		.name = original->root_name,
		.output_status = original->output_status,
		.owner = original->has_owner ? &original->owner : nullptr });
}

struct tree_archiver *tree_archiver_restart(struct tree_archiver *old, uint64_t offset)
{
	struct tree_archiver *archiver = tree_archiver_clone(old);

	archiver->skip_size = offset;
	archiver->expected_checksum = old->expected_checksum;
	archiver->has_expected_checksum = old->has_expected_checksum;
	tree_archiver_destroy(old);
	return archiver;
}

static char *format_source_path(const struct tree_archiver *archiver)
{
	return text_format("%s%s", archiver->root_path,
			   archiver->path + strlen(archiver->root_name));
}

/* Latches a failure of the current entry, and returns false. */
static bool fail_entry(struct tree_archiver *archiver, const char *cause)
{
	char *path = format_source_path(archiver);

	error_keep_first(&archiver->error,
			 error_add_prefix(archive_create_entry_error(ERROR_SYSTEM, path, cause),
					  "cannot archive an entry"));
	free(path);
	return false;
}

static bool fail_as_changed(struct tree_archiver *archiver)
{
	return fail_entry(archiver, "it changed while it was read");
}

static bool check_errno(struct tree_archiver *archiver, int error)
{
	return error == 0 || fail_entry(archiver, strerror(error));
}

/* After a failed open(). An entry that its owner may not read does not end a kept tree. */
static bool skip_or_fail_entry(struct tree_archiver *archiver)
{
	return (archiver->mode != ARCHIVE_SOURCE && errno == EACCES && archiver->depth > 0) ||
	       check_errno(archiver, errno);
}

static bool check_writer(struct tree_archiver *archiver, bool is_success)
{
	return is_success || fail_entry(archiver, archive_library_describe_error(&archiver->library,
										 archiver->writer));
}

/* A writer such as cp -p can restore the mtime, but not the ctime, which link() also updates. */
static bool check_unchanged(struct tree_archiver *archiver, int fd, const struct stat *initial)
{
	struct stat current;

	if (archiver->mode != ARCHIVE_SOURCE)
		return true;
	if (fstat(fd, &current) < 0)
		return check_errno(archiver, errno);
	return (file_system_is_same_file(&current, initial) &&
		current.st_size == initial->st_size &&
		timespeccmp(&current.st_mtim, &initial->st_mtim, ==) &&
		(timespeccmp(&current.st_ctim, &initial->st_ctim, ==) ||
		 (S_ISREG(current.st_mode) && current.st_nlink != initial->st_nlink))) ||
	       fail_as_changed(archiver);
}

/* Copies as much of `data` as fits to the caller's buffer, and returns that size. */
static size_t fill_buffer(struct tree_archiver *archiver, const uint8_t *data, size_t size)
{
	struct iovec *space = &archiver->free_space;

	size = MIN(size, space->iov_len);
	if (size > 0)
		*space = (struct iovec){ mempcpy(space->iov_base, data, size),
					 space->iov_len - size };
	return size;
}

static la_ssize_t append_output(struct archive *, void *context, const void *data, size_t size)
{
	struct tree_archiver *archiver = context;

	if (archiver->state == ARCHIVER_FINISHED)
		return (la_ssize_t)size;
	size_t skipped_size = MIN(size, archiver->skip_size);

	archiver->checksum = checksum_update(archiver->checksum, data, size);
	archiver->skip_size -= skipped_size;
	size_t copied_size =
		skipped_size +
		fill_buffer(archiver, (const uint8_t *)data + skipped_size, size - skipped_size);
	size_t excess_size = size - copied_size;

	if (archiver->overflow_size + excess_size > archiver->overflow_capacity) {
		archiver->overflow_capacity = archiver->overflow_size + excess_size + READ_SIZE;
		archiver->overflow =
			memory_reallocate(archiver->overflow, archiver->overflow_capacity, 1);
	}
	if (excess_size > 0) {
		memcpy(archiver->overflow + archiver->overflow_size,
		       (const uint8_t *)data + copied_size, excess_size);
		archiver->overflow_size += excess_size;
	}
	return (la_ssize_t)size;
}

static bool is_utf8(const char *text)
{
	return !text || mbstowcs(nullptr, text, 0) != (size_t)-1;
}

static void prepare_entry(struct tree_archiver *archiver, const struct stat *status)
{
	const struct archive_library *library = &archiver->library;

	library->archive_entry_clear(archiver->entry);
	library->archive_entry_copy_stat(archiver->entry, status);
	if (archiver->has_owner) {
		library->archive_entry_set_uid(archiver->entry, archiver->owner.user_id);
		library->archive_entry_set_gid(archiver->entry, archiver->owner.group_id);
	}
	library->archive_entry_unset_atime(archiver->entry);
	library->archive_entry_unset_ctime(archiver->entry);
	library->archive_entry_copy_pathname(archiver->entry, archiver->path);
}

/* `link_target` is nullptr unless the entry is a link. */
static bool write_header(struct tree_archiver *archiver, const char *link_target)
{
	bool is_text = is_utf8(archiver->path) && is_utf8(link_target);

	archiver->writer = archiver->writers[is_text ? ENCODING_UTF8 : ENCODING_BINARY];
	return check_writer(archiver, archiver->library.archive_write_header(
					      archiver->writer, archiver->entry) == ARCHIVE_OK);
}

static bool finish_entry(struct tree_archiver *archiver)
{
	return check_writer(archiver, archiver->library.archive_write_finish_entry(
					      archiver->writer) == ARCHIVE_OK);
}

/* Adds the extended attributes, and so the ACLs, of `path`, or of `fd` if that is nullptr. */
static bool add_attributes(struct tree_archiver *archiver, int fd, const char *path)
{
	char *names = archiver->scratch, *value = names + XATTR_LIST_MAX;
	/* With a buffer, the kernel would allocate as much for every file. */
	ssize_t list_size = path ? llistxattr(path, nullptr, 0) : flistxattr(fd, nullptr, 0);

	if (list_size > 0)
		list_size = path ? llistxattr(path, names, XATTR_LIST_MAX)
				 : flistxattr(fd, names, XATTR_LIST_MAX);
	if (list_size < 0)
		return errno == EOPNOTSUPP || check_errno(archiver, errno);
	for (const char *name = names; name < names + list_size; name += strlen(name) + 1) {
		ssize_t size = path ? lgetxattr(path, name, value, XATTR_SIZE_MAX)
				    : fgetxattr(fd, name, value, XATTR_SIZE_MAX);

		if (size < 0)
			return check_errno(archiver, errno);
		archiver->library.archive_entry_xattr_add_entry(archiver->entry, name, value,
								(size_t)size);
	}
	return true;
}

static bool enter_directory(struct tree_archiver *archiver, int parent_fd, const char *name,
			    const struct stat *status)
{
	if (archiver->depth > MAX_TREE_DEPTH)
		return fail_entry(archiver, "it is more than 2048 directories deep");
	int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	size_t used_bytes = 0;

	if (fd < 0)
		return skip_or_fail_entry(archiver);
	if (archiver->depth > 0) {
		const struct source_directory *parent = &archiver->directories[archiver->depth - 1];

		used_bytes = parent->ancestor_listing_bytes + parent->listing.used_bytes;
	}
	size_t free_bytes = MAX_TOTAL_LISTING_BYTES - MIN(used_bytes, MAX_TOTAL_LISTING_BYTES);

	ARRAY_APPEND(archiver->directories, archiver->depth,
		     (struct source_directory){
			     .listing = { fd, .max_bytes = MAX(free_bytes / 2, MIN_LISTING_BYTES) },
			     .status = *status,
			     .path_length = strlen(archiver->path),
			     .ancestor_listing_bytes = used_bytes });
	return add_attributes(archiver, fd, nullptr) && write_header(archiver, nullptr) &&
	       finish_entry(archiver);
}

static void leave_directory(struct tree_archiver *archiver)
{
	struct directory_listing *listing = &archiver->directories[--archiver->depth].listing;

	close(listing->fd);
	directory_listing_clear(listing);
}

static bool find_extents(struct tree_archiver *archiver)
{
	struct source_file *file = &archiver->file;
	off_t size = file->status.st_size;
	bool is_sparse = sparse_file_estimate_holes(&file->status) > 0;

	file->extent_count = file->extent_index = 0;
	for (off_t end = 0; end < size || file->extent_count == 0;) {
		off_t start = is_sparse ? lseek(file->fd, end, SEEK_DATA) : 0;

		if (start < 0 && errno != ENXIO)
			return check_errno(archiver, errno);
		start = start < 0 ? size : MIN(start, size);
		end = size;
		if (is_sparse && start < size && file->extent_count + 1 < MAX_EXTENT_COUNT) {
			end = lseek(file->fd, start, SEEK_HOLE);
			if (end < 0)
				return errno == ENXIO ? fail_as_changed(archiver)
						      : check_errno(archiver, errno);
		}
		end = MIN(end, size);
		ARRAY_APPEND(file->extents, file->extent_count, (struct file_extent){ start, end });
		if (end - start < size)
			archiver->library.archive_entry_sparse_add_entry(archiver->entry, start,
									 end - start);
	}
	return true;
}

static bool open_file(struct tree_archiver *archiver, int parent_fd, const char *name,
		      const struct stat *status)
{
	struct source_file *file = &archiver->file;

	if (file_system_is_same_file(status, &archiver->output_status))
		return fail_entry(archiver, "it is the output file");
	/* The name may have become that of a FIFO or a terminal. */
	file->fd =
		openat(parent_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (file->fd < 0)
		return skip_or_fail_entry(archiver);
	file->status = *status;
	file->offset = 0;
	archiver->state = ARCHIVER_IN_FILE;
	return find_extents(archiver) && add_attributes(archiver, file->fd, nullptr) &&
	       write_header(archiver, nullptr);
}

/* libarchive counts the bytes of a hole without reading them, so `size` may exceed `scratch`. */
static bool write_data(struct tree_archiver *archiver, size_t size)
{
	archiver->file.offset += (off_t)size;
	return check_writer(
		archiver, archiver->library.archive_write_data(archiver->writer, archiver->scratch,
							       size) == (la_ssize_t)size);
}

static bool copy_file_data(struct tree_archiver *archiver)
{
	struct source_file *file = &archiver->file;
	const struct file_extent *extent = &file->extents[file->extent_index];

	/* A hole at the end need not be counted, once a write has emitted the map of holes. */
	if (extent->start == file->status.st_size && file->offset > 0)
		file->offset = extent->start;
	if (file->offset < extent->start)
		return write_data(archiver, (size_t)MIN(extent->start - file->offset, INT_MAX));
	size_t expected_size = MIN((size_t)(extent->end - file->offset),
				   READ_SIZE - (size_t)file->offset % READ_SIZE);
	bool is_last = file->offset + (off_t)expected_size == file->status.st_size;
	/* The extra byte detects a file with more content than its size, as in /proc. */
	ssize_t size = pread(file->fd, archiver->scratch, expected_size + is_last, file->offset);

	if (size < 0)
		return check_errno(archiver, errno);
	if ((size_t)size > expected_size || (size == 0 && expected_size > 0))
		return fail_as_changed(archiver);
	if (size > 0 && !write_data(archiver, (size_t)size))
		return false;
	if (file->offset < extent->end || ++file->extent_index < file->extent_count)
		return true;
	bool is_unchanged = check_unchanged(archiver, file->fd, &file->status);

	/* With one link less, the next would not be archived as a hard link. */
	if (archiver->mode == ARCHIVE_AND_REMOVE_KEPT && file->status.st_nlink == 1)
		unlinkat(archiver->directories[archiver->depth - 1].listing.fd,
			 basename(archiver->path), 0);
	close(file->fd);
	file->fd = -1;
	archiver->state = ARCHIVER_BETWEEN_ENTRIES;
	return is_unchanged && finish_entry(archiver);
}

static bool write_symbolic_link(struct tree_archiver *archiver, int parent_fd, const char *name)
{
	ssize_t length = readlinkat(parent_fd, name, archiver->scratch, READ_SIZE - 1);

	if (length < 0)
		return check_errno(archiver, errno);
	archiver->scratch[length] = '\0';
	archiver->library.archive_entry_copy_symlink(archiver->entry, archiver->scratch);
	return write_header(archiver, archiver->scratch) && finish_entry(archiver);
}

/* Opening a FIFO or a device has side effects, so its attributes are read by path. */
static bool write_special_file(struct tree_archiver *archiver, int parent_fd, const char *name)
{
	char *path = text_format("/proc/self/fd/%d/%s", parent_fd, name);
	bool is_success = add_attributes(archiver, -1, path);

	free(path);
	return is_success && write_header(archiver, nullptr) && finish_entry(archiver);
}

/* Writes a hard link if the inode is in the archive already. Returns false if it is not. */
static bool try_write_hard_link(struct tree_archiver *archiver, const struct stat *status)
{
	char *target;
	int error =
		hard_link_table_find_or_add(archiver->hard_links, status, archiver->path, &target);
	bool is_handled = error || target;

	if (error) {
		archiver->error = error_create_from_errno(
			error, "cannot store the table of hard links in $TMPDIR");
	} else if (target) {
		archiver->library.archive_entry_copy_hardlink(archiver->entry, target);
		if (write_header(archiver, target))
			finish_entry(archiver);
	}
	free(target);
	return is_handled;
}

static bool write_entry(struct tree_archiver *archiver, int parent_fd, const char *name)
{
	struct stat status;

	if (fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return check_errno(archiver, errno);
	if (S_ISSOCK(status.st_mode)) {
		if (archiver->socket_count++ == 0)
			archiver->first_socket_path = format_source_path(archiver);
		return true;
	}
	/* A partial tree may be a replaced one, which could not be removed because of a mount. */
	if (archiver->mode != ARCHIVE_SOURCE && S_ISDIR(status.st_mode) &&
	    file_system_is_mount_point(parent_fd, name))
		return true;
	prepare_entry(archiver, &status);
	if (S_ISDIR(status.st_mode))
		return enter_directory(archiver, parent_fd, name, &status);
	if (status.st_nlink > 1 && try_write_hard_link(archiver, &status))
		return !archiver->error;
	if (S_ISREG(status.st_mode))
		return open_file(archiver, parent_fd, name, &status);
	return S_ISLNK(status.st_mode) ? write_symbolic_link(archiver, parent_fd, name)
				       : write_special_file(archiver, parent_fd, name);
}

static void advance_traversal(struct tree_archiver *archiver)
{
	struct source_directory *directory = &archiver->directories[archiver->depth - 1];
	const char *name;

	archiver->path[directory->path_length] = '\0';
	if (!check_errno(archiver, directory_listing_read_name(&directory->listing, &name)))
		return;
	if (name) {
		text_append(&archiver->path, "/%s", name);
		write_entry(archiver, directory->listing.fd, name);
		return;
	}
	if (!check_unchanged(archiver, directory->listing.fd, &directory->status))
		return;
	leave_directory(archiver);
	if (archiver->depth > 0)
		return;
	check_writer(archiver,
		     archiver->library.archive_write_close(archiver->writer) == ARCHIVE_OK);
	archiver->state = ARCHIVER_FINISHED;
	if (archiver->has_expected_checksum && archiver->checksum != archiver->expected_checksum)
		fail_entry(archiver, "the tree changed since it was first read");
	archiver->expected_checksum = archiver->checksum;
	archiver->has_expected_checksum = true;
}

static bool open_writer(struct tree_archiver *archiver, enum name_encoding encoding)
{
	/* SCHILY.xattr is the keyword that GNU tar knows. */
	static const char *const options[] = {
		[ENCODING_UTF8] = "xattrheader=SCHILY",
		[ENCODING_BINARY] = "xattrheader=SCHILY,hdrcharset=BINARY",
	};
	const struct archive_library *library = &archiver->library;
	struct archive *writer = memory_check_allocation(library->archive_write_new());

	archiver->writer = archiver->writers[encoding] = writer;
	return check_writer(
		archiver,
		library->archive_write_set_format_pax(writer) == ARCHIVE_OK &&
			library->archive_write_set_options(writer, options[encoding]) ==
				ARCHIVE_OK &&
			library->archive_write_set_bytes_per_block(writer, 0) == ARCHIVE_OK &&
			library->archive_write_open(writer, archiver, nullptr, append_output,
						    nullptr) == ARCHIVE_OK);
}

static void start_archive(struct tree_archiver *archiver)
{
	archiver->error = archive_library_load(&archiver->library);
	if (archiver->error)
		return;
	archiver->scratch = memory_reallocate(nullptr, READ_SIZE + 1, 1);
	archiver->entry = memory_check_allocation(archiver->library.archive_entry_new());
	archiver->state = ARCHIVER_BETWEEN_ENTRIES;
	if (open_writer(archiver, ENCODING_UTF8) && open_writer(archiver, ENCODING_BINARY))
		write_entry(archiver, archiver->root_fd, ".");
}

static bool can_advance(const struct tree_archiver *archiver)
{
	return !archiver->error && archiver->state != ARCHIVER_FINISHED;
}

/* Writes at most one header, or data from one unit of a file. */
static void advance_archive(struct tree_archiver *archiver)
{
	if (archiver->is_cancelled && *archiver->is_cancelled) {
		fail_entry(archiver, strerror(ECANCELED));
		return;
	}
	/* libarchive converts names from the thread's locale, which must not be the user's. */
	if (archiver->state == ARCHIVER_NEW)
		archiver->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
	if (!archiver->locale) {
		archiver->error = error_create_from_errno(errno, "cannot load the locale C.UTF-8");
		return;
	}
	locale_t old_locale = uselocale(archiver->locale);

	if (archiver->state == ARCHIVER_NEW)
		start_archive(archiver);
	else if (archiver->state == ARCHIVER_IN_FILE)
		copy_file_data(archiver);
	else
		advance_traversal(archiver);
	uselocale(old_locale);
}

size_t tree_archiver_read(struct tree_archiver *archiver, struct iovec buffer, struct error **error)
{
	archiver->free_space = buffer;
	if (archiver->overflow_size > 0)
		archiver->overflow_offset +=
			fill_buffer(archiver, archiver->overflow + archiver->overflow_offset,
				    archiver->overflow_size - archiver->overflow_offset);
	if (archiver->overflow_offset == archiver->overflow_size)
		archiver->overflow_offset = archiver->overflow_size = 0;
	while (archiver->free_space.iov_len > 0 && can_advance(archiver))
		advance_archive(archiver);
	*error = error_copy(archiver->error);
	return *error ? 0 : buffer.iov_len - archiver->free_space.iov_len;
}

/* Returns the index of the unit that the next output belongs to. */
static uint64_t get_unit_index(const struct tree_archiver *archiver)
{
	return archiver->state == ARCHIVER_IN_FILE
		       ? 1 + (uint64_t)archiver->file.offset / UNIT_DATA_SIZE
		       : 0;
}

/* Without a buffer of the caller, all output goes to `overflow`. */
static bool read_unit(struct unit_stream *stream, struct archive_unit *unit, struct error **error)
{
	struct tree_archiver *archiver = CONTAINER_OF(stream, struct tree_archiver, units);
	uint64_t index = 0;

	archiver->overflow_size = 0;
	while (can_advance(archiver) &&
	       (archiver->overflow_size == 0 || (index > 0 && index == get_unit_index(archiver)))) {
		index = get_unit_index(archiver);
		advance_archive(archiver);
	}
	*unit = (struct archive_unit){ archiver->path,
				       index,
				       { archiver->overflow, archiver->overflow_size } };
	*error = error_copy(archiver->error);
	return !*error && archiver->overflow_size > 0;
}

char *tree_archiver_format_notice(const struct tree_archiver *archiver)
{
	if (archiver->socket_count == 0)
		return nullptr;
	if (archiver->socket_count == 1)
		return text_format("omitted the socket %s", archiver->first_socket_path);
	return text_format("omitted %" PRIu64 " sockets, such as %s", archiver->socket_count,
			   archiver->first_socket_path);
}

void tree_archiver_destroy(struct tree_archiver *archiver)
{
	if (!archiver)
		return;
	archiver->state = ARCHIVER_FINISHED;
	for (size_t i = 0; i < ENCODING_COUNT; i++)
		if (archiver->writers[i])
			archiver->library.archive_write_free(archiver->writers[i]);
	if (archiver->entry)
		archiver->library.archive_entry_free(archiver->entry);
	if (archiver->locale)
		freelocale(archiver->locale);
	while (archiver->depth > 0)
		leave_directory(archiver);
	descriptor_close_fd(archiver->file.fd);
	descriptor_close_fd(archiver->root_fd);
	hard_link_table_destroy(archiver->hard_links);
	free(archiver->file.extents);
	free(archiver->directories);
	free(archiver->first_socket_path);
	free(archiver->overflow);
	free(archiver->scratch);
	free(archiver->path);
	free(archiver->root_path);
	free(archiver->root_name);
	free(archiver->error);
	free(archiver);
}

static size_t read_stream(struct input_stream *stream, struct iovec buffer, struct error **error)
{
	return tree_archiver_read(CONTAINER_OF(stream, struct tree_archiver, stream), buffer,
				  error);
}

static void destroy_stream(struct input_stream *stream)
{
	tree_archiver_destroy(CONTAINER_OF(stream, struct tree_archiver, stream));
}

struct input_stream *tree_archiver_get_stream(struct tree_archiver *archiver)
{
	archiver->stream = (struct input_stream){ read_stream, destroy_stream };
	return &archiver->stream;
}

static void destroy_units(struct unit_stream *stream)
{
	tree_archiver_destroy(CONTAINER_OF(stream, struct tree_archiver, units));
}

struct unit_stream *tree_archiver_get_units(struct tree_archiver *archiver)
{
	archiver->units = (struct unit_stream){ read_unit, destroy_units };
	return &archiver->units;
}

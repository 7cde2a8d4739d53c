#include "os/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_content.h"
#include "os/file_metadata.h"
#include "os/sparse_file.h"

/* A file up to this size is written at once, so a check before the transfer would save nothing. */
constexpr uint64_t MAX_UNCHECKED_SIZE = MIB;

/* The mark of os/partial_file.h would add much to the cost of a file up to this size. */
constexpr uint64_t MAX_UNMARKED_SIZE = 64 * KIB;

bool write_mode_is_in_place(enum write_mode write_mode)
{
	return write_mode == WRITE_APPEND || write_mode == WRITE_DEVICE;
}

void atomic_file_init(struct atomic_file *file, const char *directory, const char *subdirectory,
		      const char *name, const char *real_path, enum path_trust trust)
{
	const char *separator = directory[0] && directory[strlen(directory) - 1] != '/' ? "/" : "";

	*file = (struct atomic_file){
		.directory = text_copy(directory[0] ? directory : "."),
		.subdirectory = subdirectory ? text_copy(subdirectory) : nullptr,
		.name = text_copy(name),
		.path = text_format("%s%s%s%s%s", directory, separator,
				    subdirectory ? subdirectory : "", subdirectory ? "/" : "",
				    name),
		.path_hash = id_hash_text(real_path),
		.trust = trust,
		.io_size = SIZE_MAX,
		.source = { .size = SIZE_UNKNOWN,
			    .metadata = file_metadata_get(&(struct pipe_info){}) },
		.directory_fd = -1,
		.fd = -1,
		.disk_guard.claim_fd = -1,
	};
	pthread_mutex_init(&file->lock, nullptr);
}

void atomic_file_init_inherited(struct atomic_file *file, int fd, const char *label)
{
	atomic_file_init(file, "", nullptr, label, label, PATH_FROM_USER);
	file->write_mode = WRITE_DEVICE;
	file->is_inherited = file->disk_guard.is_inherited = true;
	file->fd = fd;
	fstat(fd, &file->open_status);
}

void atomic_file_set_source(struct atomic_file *file, const struct pipe *pipe)
{
	const struct pipe_info *info = pipe->info;
	uint64_t size = pipe->state == PIPE_ENDED
				? pipe->written.bytes + pipe_get_skipped_bytes(pipe)
				: info->size;

	if (!id_is_equal(&info->uuid, &file->source.uuid))
		file->source = (struct atomic_file_source){
			.uuid = info->uuid,
			.size = info->kind == PIPE_BYTES ? size : SIZE_UNKNOWN,
			.hole_bytes = MAX(pipe->hole_bytes, file_metadata_get(info).hole_bytes),
			.metadata = file_metadata_get(info),
			.is_repeatable = pipe->recovery != PIPE_RECOVERY_NONE,
		};
	file->source.is_continuable = pipe_should_keep_data(pipe);
}

void atomic_file_clear(struct atomic_file *file)
{
	atomic_file_close(file);
	disk_guard_release(&file->disk_guard);
	pthread_mutex_destroy(&file->lock);
	free(file->directory);
	free(file->subdirectory);
	free(file->name);
	free(file->path);
	free(file->error);
}

/* Latches `error`, which is nullptr for a success. Returns whether it is. */
static bool record_result(struct atomic_file *file, struct error *error)
{
	error_keep_first(&file->error, error);
	return !error;
}

/* Latches a formatted error, and evaluates to false. */
#define SET_ERROR(file, ...) record_result(file, error_create(ERROR_SYSTEM, __VA_ARGS__))

/* Latches `error`, the errno with which `action` failed, and returns false. */
static bool set_system_error(struct atomic_file *file, const char *action, int error)
{
	if (error == EEXIST)
		record_result(file, file_system_create_exists_error(file->path));
	else if (error == ELOOP && file->trust == PATH_FROM_PEER)
		SET_ERROR(file, "%s is a symbolic link, which is not followed for a sender's name",
			  file->path);
	else
		SET_ERROR(file, "cannot %s %s: %s", action, file->path, strerror(error));
	return false;
}

static bool check_errno(struct atomic_file *file, const char *action, int error)
{
	return error == 0 || set_system_error(file, action, error);
}

static enum rename_mode get_rename_mode(const struct atomic_file *file)
{
	return file->write_mode == WRITE_REPLACE ? RENAME_MODE_REPLACE : RENAME_MODE_NO_REPLACE;
}

static bool stat_entry(const struct atomic_file *file, const char *name, struct stat *status)
{
	return fstatat(file->directory_fd, name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool open_parent_directory(struct atomic_file *file)
{
	if (file->directory_fd >= 0)
		return true;
	int fd = file_system_open_sink_directory(file->directory, file->subdirectory, file->trust);

	file->directory_fd = fd;
	return fd >= 0 || set_system_error(file, "open the directory of", errno);
}

static int open_final_name(struct atomic_file *file, int flags)
{
	if (file->trust == PATH_FROM_PEER)
		flags |= O_NOFOLLOW | O_NONBLOCK; /* opening a FIFO must not block */
	/* The owner needs write permission to open the file again for the next append. */
	return openat(file->directory_fd, file->name, O_WRONLY | O_NOCTTY | O_CLOEXEC | flags,
		      file->source.metadata.permissions | S_IWUSR);
}

/*
 * A new file has the permissions of its first pipe. Before another pipe is appended, this removes
 * the group and other permissions that its source lacks, and lets the owner write.
 */
static bool restrict_created_file(struct atomic_file *file)
{
	mode_t allowed = file->source.metadata.permissions | S_IRWXU | S_IXGRP | S_IXOTH;
	struct stat status;

	if (file->created_status.st_nlink == 0 || !stat_entry(file, file->name, &status) ||
	    !file_system_is_same_file(&status, &file->created_status))
		return true;
	mode_t mode = (status.st_mode & allowed) | S_IWUSR;

	return mode == (status.st_mode & ACCESSPERMS) ||
	       fchmodat(file->directory_fd, file->name, mode, AT_SYMLINK_NOFOLLOW) == 0 ||
	       file_system_is_unsupported_error(errno) ||
	       set_system_error(file, "restrict the mode of", errno);
}

/* Sets `*fd` to the open file or to -1. The caller closes it, even after a failure. */
static bool open_in_place(struct atomic_file *file, int *fd)
{
	bool is_append = file->write_mode != WRITE_DEVICE;
	struct stat status;

	*fd = -1;
	if (!restrict_created_file(file))
		return false;
	*fd = open_final_name(file, is_append ? O_APPEND : 0);
	bool is_new = is_append && *fd < 0 && errno == ENOENT;

	if (is_new)
		*fd = open_final_name(file, O_APPEND | O_CREAT);
	if (*fd < 0 || fstat(*fd, &status) < 0)
		return set_system_error(file, "open", errno);
	if (is_new)
		file->created_status = status;
	if (is_append && !S_ISREG(status.st_mode))
		return SET_ERROR(file, "%s is not a regular file", file->path);
	/* A stale partial file of another name now holds delivered data. */
	return !is_append || is_new || !strstr(file->name, PARTIAL_SUFFIX) ||
	       check_errno(file, "open", partial_file_unmark(*fd));
}

static struct final_name get_final_name(const struct atomic_file *file)
{
	return (struct final_name){ file->directory_fd, file->name, file->path_hash };
}

void atomic_file_find_kept(struct atomic_file *file, enum write_mode write_mode)
{
	struct stat status;

	file->write_mode = write_mode;
	if (write_mode == WRITE_APPEND || write_mode == WRITE_ATOMIC_APPEND ||
	    !open_parent_directory(file))
		return;
	bool can_use_partial =
		write_mode == WRITE_REPLACE ||
		(write_mode == WRITE_CREATE && !stat_entry(file, file->name, &status));

	if (can_use_partial)
		file->kept = kept_data_claim_partial(get_final_name(file));
	if (write_mode == WRITE_DEVICE)
		file->kept = kept_data_open_device(get_final_name(file));
	else if (file->kept.kind == KEPT_NOTHING)
		file->kept = kept_data_open_file(get_final_name(file), file->source.size);
}

static bool can_adopt_partial(const struct atomic_file *file)
{
	return file->kept.kind == KEPT_PARTIAL && file->kept.verified_size > 0;
}

static void move_temporary_descriptor(struct atomic_file *file)
{
	file->fd = file->temporary.fd;
	file->temporary.fd = -1;
	file->open_status = file->temporary.status;
	file->is_marked = file->temporary.is_marked;
}

static bool create_temporary(struct atomic_file *file)
{
	/*
	 * The kernel applies the umask or the default ACL to a new file's mode. Data for an
	 * existing file stays private until it has that file's mode.
	 */
	bool is_private = file->should_preserve_mode || file->write_mode == WRITE_ATOMIC_APPEND;
	mode_t mode = is_private ? S_IRUSR | S_IWUSR : file->source.metadata.permissions;

	pthread_mutex_lock(&file->lock);
	bool is_hidden = file->is_partial_name_reserved || file->source.size <= MAX_UNMARKED_SIZE;
	int error = partial_file_create(get_final_name(file),
					is_hidden ? PARTIAL_HIDDEN_FILE : PARTIAL_FILE, mode,
					&file->temporary);

	if (!error)
		move_temporary_descriptor(file);
	pthread_mutex_unlock(&file->lock);
	return check_errno(file, "create", error);
}

/* Predicts the failures that atomic_file_commit() would report only after the whole transfer. */
static bool check_commit(struct atomic_file *file, bool exists)
{
	if (file->write_mode != WRITE_ATOMIC_APPEND)
		return check_errno(
			file, exists ? "replace" : "create",
			partial_file_check_rename(get_final_name(file), get_rename_mode(file)));
	int fd = -1;
	bool is_writable = !exists || open_in_place(file, &fd);

	descriptor_close_fd(fd);
	return is_writable;
}

/* Runs once for each pipe, before its first byte is written. */
static bool check_source(struct atomic_file *file)
{
	bool has_size = file->source.size != SIZE_UNKNOWN;

	if (file->source.is_checked)
		return true;
	file->source.is_checked = true;
	if (S_ISBLK(file->open_status.st_mode))
		return record_result(
			file, disk_guard_check_before_write(&file->disk_guard, file->fd, file->path,
							    has_size ? file->source.size : 0));
	if (file->write_mode == WRITE_APPEND)
		return restrict_created_file(file);
	return file->write_mode == WRITE_DEVICE || file->is_comparing || !has_size ||
	       file->source.size <= MAX_UNCHECKED_SIZE ||
	       record_result(
		       file,
		       file_system_check_capacity(
			       file->fd, file->path, file->source.size,
			       file->source.hole_bytes +
				       (can_adopt_partial(file) ? file->kept.verified_size : 0)));
}

/* Opens the existing file as `kept` if necessary. Returns whether the pipe is compared with it. */
static bool prepare_comparison(struct atomic_file *file)
{
	if (file->write_mode == WRITE_CREATE && file->source.is_repeatable &&
	    file->kept.kind == KEPT_NOTHING)
		file->kept = kept_data_open_file(get_final_name(file), file->source.size);
	return file->kept.kind == KEPT_FINAL &&
	       (file->write_mode == WRITE_CREATE || file->kept.verified_size == file->kept.size);
}

static bool begin_comparison(struct atomic_file *file)
{
	file->is_comparing = true;
	file->fd = file->kept.fd;
	file->size = file->kept.verified_size;
	file->replaced_status = file->kept.status;
	file->kept = (struct kept_data){};
	return true;
}

static bool open_temporary(struct atomic_file *file)
{
	struct stat *old_status = &file->replaced_status;
	bool exists = stat_entry(file, file->name, old_status);

	if (!exists && errno == ENAMETOOLONG)
		return set_system_error(file, "create", errno);
	if (exists && S_ISDIR(old_status->st_mode))
		return set_system_error(file, "write", EISDIR);
	if (exists && prepare_comparison(file))
		return begin_comparison(file);
	if (exists && file->write_mode == WRITE_CREATE)
		return set_system_error(file, "create", EEXIST);
	if (file->source.size > MAX_UNCHECKED_SIZE && !check_commit(file, exists))
		return false;
	file->should_preserve_mode = exists && S_ISREG(old_status->st_mode);
	return create_temporary(file);
}

/*
 * The new temporary file has only shown which permissions the umask and the ACL allow. Returns
 * false if the kept data must be copied instead, as on a file system that cannot truncate.
 */
static bool adopt_partial(struct atomic_file *file)
{
	struct kept_data *kept = &file->kept;

	if (ftruncate(kept->fd, (off_t)kept->verified_size) < 0 ||
	    partial_file_set_permissions(kept->fd, file->open_status.st_mode) != 0)
		return false;
	unlinkat(file->directory_fd, file->temporary.name, 0);
	partial_file_release(&file->temporary);
	close(file->fd);
	file->temporary = kept->partial;
	move_temporary_descriptor(file);
	file->is_marked = true; /* a kill may have left a mark under a derived name too */
	*kept = (struct kept_data){};
	return true;
}

/* Makes the verified part of `kept` the start of the open file. */
static bool use_kept(struct atomic_file *file)
{
	uint64_t size = file->kept.verified_size;

	if (size == 0)
		return true;
	pthread_mutex_lock(&file->lock);
	bool is_adopted = can_adopt_partial(file) &&
			  !(file->is_partial_name_reserved && file->kept.partial.is_marked) &&
			  adopt_partial(file);

	pthread_mutex_unlock(&file->lock);
	if (file->write_mode == WRITE_DEVICE) {
		if (file->open_status.st_rdev != file->kept.status.st_rdev)
			SET_ERROR(file, "%s was replaced while it was verified", file->path);
	} else if (!is_adopted) {
		check_errno(file, "copy the kept part of",
			    file_content_copy_prefix(file->kept.fd, file->fd, size));
		kept_data_discard(&file->kept);
	}
	file->size = file->writeback_offset = size;
	return !file->error && (lseek(file->fd, (off_t)size, SEEK_SET) >= 0 ||
				set_system_error(file, "seek in", errno));
}

bool atomic_file_open(struct atomic_file *file, enum write_mode write_mode)
{
	file->write_mode = write_mode;
	file->source.is_checked = false;
	file->size = file->writeback_offset = 0;
	file->should_preserve_mode = false;
	if (!record_result(file, partial_file_check_name(file->name, file->path)) ||
	    !open_parent_directory(file))
		return false;
	if (file->kept.kind == KEPT_PARTIAL && !can_adopt_partial(file))
		kept_data_discard(&file->kept);
	bool is_open = write_mode_is_in_place(write_mode) ? open_in_place(file, &file->fd)
							  : open_temporary(file);

	/* The creation of a temporary file has removed them already. */
	if (write_mode != WRITE_DEVICE &&
	    (!is_open || write_mode == WRITE_APPEND || file->is_comparing))
		partial_file_remove_stale(get_final_name(file));
	if (!is_open)
		return false;
	if ((write_mode_is_in_place(write_mode) || file->is_comparing) &&
	    fstat(file->fd, &file->open_status) < 0)
		return set_system_error(file, "open", errno);
	file->device = S_ISREG(file->open_status.st_mode) ? file->open_status.st_dev : 0;
	bool is_ready = check_source(file) && use_kept(file);

	kept_data_release(&file->kept);
	return is_ready;
}

bool atomic_file_is_open(const struct atomic_file *file)
{
	return file->fd >= 0;
}

/* A failure is ignored, because some file systems have no locks. */
static void set_lock(int fd, short type)
{
	TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &(struct flock){ .l_type = type }));
}

/* Locks the file against other receivers that append to it, and returns its size. */
static off_t begin_append(int fd)
{
	set_lock(fd, F_WRLCK);
	return lseek(fd, 0, SEEK_END);
}

/* If `error` is set, truncates to `start_offset`, so that no partial message or pipe remains. */
static bool end_append(struct atomic_file *file, int fd, off_t start_offset, int error)
{
	bool has_partial_write = error && ftruncate(fd, start_offset) < 0;

	set_lock(fd, F_UNLCK);
	return check_errno(file,
			   has_partial_write ? "write, or roll back a partial write to," : "write",
			   error);
}

/* Another receiver may have stored a pipe named NAME.partial over the temporary file. */
static bool is_own_temporary(const struct atomic_file *file)
{
	return file->temporary.name && partial_file_has_name(&file->temporary);
}

static bool set_lost_temporary_error(struct atomic_file *file)
{
	return SET_ERROR(file, "the temporary file for %s was removed or replaced", file->path);
}

/*
 * The next write would hide a truncation behind a hole, so this runs before each write but the
 * first. AT_STATX_DONT_SYNC keeps a network file system from flushing for it.
 */
static bool check_temporary(struct atomic_file *file)
{
	struct statx status;

	if (statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK | STATX_SIZE,
		  &status) < 0)
		return set_system_error(file, "stat the temporary file for", errno);
	if (status.stx_nlink == 0 && file->open_status.st_nlink > 0)
		return set_lost_temporary_error(file);
	return status.stx_size == file->size ||
	       SET_ERROR(file, "another process changed the size of the temporary file for %s",
			 file->path);
}

static bool check_before_write(struct atomic_file *file)
{
	return check_source(file) && (write_mode_is_in_place(file->write_mode) || file->size == 0 ||
				      check_temporary(file));
}

/* Returns an errno. With O_APPEND, others may extend an inherited file at any time. */
static int write_hole_in_place(const struct atomic_file *file, uint64_t size)
{
	struct stat status;

	if (S_ISBLK(file->open_status.st_mode))
		return sparse_file_zero_device(file->fd, file->disk_guard.claim_fd, size);
	bool can_extend = fstat(file->fd, &status) == 0 && S_ISREG(status.st_mode) &&
			  !(fcntl(file->fd, F_GETFL) & O_APPEND) &&
			  lseek(file->fd, 0, SEEK_CUR) == status.st_size;

	return can_extend ? sparse_file_extend(file->fd, size)
			  : sparse_file_write_zeroes(file->fd, size);
}

/* The existing file is accepted only for as long as it equals the pipe. */
static bool record_comparison(struct atomic_file *file, uint64_t size, int error)
{
	file->size += size;
	return check_errno(file, "read", error);
}

bool atomic_file_write_hole(struct atomic_file *file, uint64_t size)
{
	if (file->is_comparing)
		return record_comparison(file, size,
					 file_content_compare_zeroes(file->fd, file->size, size));
	if (!check_before_write(file))
		return false;
	if (file->write_mode == WRITE_APPEND) {
		off_t start_offset = begin_append(file->fd);

		file->source.appended_size += size;
		return end_append(file, file->fd, start_offset, sparse_file_extend(file->fd, size));
	}
	file->size += size;
	return check_errno(file, "write",
			   file->write_mode == WRITE_DEVICE ? write_hole_in_place(file, size)
							    : sparse_file_extend(file->fd, size));
}

bool atomic_file_write(struct atomic_file *file, const struct byte_queue *data)
{
	if (file->is_comparing)
		return record_comparison(file, data->size,
					 file_content_compare(file->fd, file->size, data));
	if (!check_before_write(file))
		return false;
	bool is_append = file->write_mode == WRITE_APPEND;
	off_t start_offset = is_append ? begin_append(file->fd) : 0;
	int error = descriptor_write_all(file->fd, data, file->io_size);

	if (is_append) {
		file->source.appended_size += data->size;
		return end_append(file, file->fd, start_offset, error);
	}
	if (error)
		return set_system_error(file, "write", error);
	file->size += data->size;
	if (file->size - file->writeback_offset >= WRITE_BEHIND_BYTES) {
		sync_file_range(file->fd, (off_t)file->writeback_offset, 0, SYNC_FILE_RANGE_WRITE);
		file->writeback_offset = file->size;
	}
	return true;
}

/* A file that is appended to takes the source's time only if it holds nothing but that source. */
static int apply_time_after_append(const struct atomic_file *file, int fd, uint64_t appended_size)
{
	return lseek(fd, 0, SEEK_END) == (off_t)appended_size
		       ? file_metadata_apply_time(&file->source.metadata, fd)
		       : 0;
}

static bool finish_comparison(struct atomic_file *file)
{
	const struct stat *compared = &file->replaced_status;
	struct stat status;

	if (file->size != (uint64_t)compared->st_size)
		return set_system_error(file, "create", EEXIST);
	if (!stat_entry(file, file->name, &status) ||
	    !file_system_is_same_file(&status, compared) ||
	    timespeccmp(&status.st_ctim, &compared->st_ctim, !=))
		return SET_ERROR(file, "%s changed while it was compared with the pipe",
				 file->path);
	return file->write_mode == WRITE_CREATE ||
	       check_errno(file, "set the modification time of",
			   file_metadata_apply_time(&file->source.metadata, file->fd));
}

/* Renames NAME.partial to a derived name, if it is the temporary file. `file->lock` is held. */
static void hide_temporary(struct atomic_file *file)
{
	if (file->temporary.is_marked && is_own_temporary(file))
		partial_file_hide(&file->temporary);
}

static bool remove_mark(struct atomic_file *file)
{
	if (!file->is_marked)
		return true;
	file->is_marked = false;
	pthread_mutex_lock(&file->lock);
	hide_temporary(file);
	pthread_mutex_unlock(&file->lock);
	return check_errno(file, "remove an extended attribute of", partial_file_unmark(file->fd));
}

bool atomic_file_apply_metadata(struct atomic_file *file)
{
	if (file->is_comparing)
		return finish_comparison(file);
	if (file->write_mode == WRITE_DEVICE || file->write_mode == WRITE_ATOMIC_APPEND)
		return true;
	int error = file->write_mode == WRITE_APPEND
			    ? apply_time_after_append(file, file->fd, file->source.appended_size)
			    : file_metadata_apply_time(&file->source.metadata, file->fd);

	if (error)
		return set_system_error(file, "set the modification time of", error);
	if (!file->should_preserve_mode)
		return true;
	struct stat status;

	/* The new mode may not allow the mark to be removed. */
	if (!remove_mark(file))
		return false;
	/* The old file's mode may have been changed during the transfer. */
	if (stat_entry(file, file->name, &status) && S_ISREG(status.st_mode))
		file->replaced_status = status;
	return check_errno(
		file, "preserve the mode of",
		file_metadata_copy_permissions(file->path, &file->replaced_status, file->fd));
}

/* An inherited file that had no name from the start, such as a memfd, is read by its creator. */
static bool check_written_in_place(struct atomic_file *file)
{
	struct stat status;

	if (S_ISBLK(file->open_status.st_mode))
		return !file->source.is_checked ||
		       record_result(file, disk_guard_check_after_write(&file->disk_guard, file->fd,
									file->path));
	if (file->is_inherited && file->open_status.st_nlink > 0 && fstat(file->fd, &status) == 0 &&
	    status.st_nlink == 0)
		return SET_ERROR(file, "the file of %s was removed while it was written",
				 file->path);
	return true;
}

bool atomic_file_flush(struct atomic_file *file)
{
	if (file->write_mode == WRITE_ATOMIC_APPEND)
		return true;
	if (!write_mode_is_in_place(file->write_mode))
		return check_errno(file, "flush", descriptor_flush(file->fd));
	/* The kernel reports a writeback error once, but the lost data may be any pipe's. */
	int error = file->flush_errno ? file->flush_errno : descriptor_flush_and_verify(file->fd);

	if (file->is_inherited)
		file->flush_errno = error;
	return check_errno(file, "flush", error) && check_written_in_place(file);
}

bool atomic_file_check_writeback(struct atomic_file *file)
{
	return sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ||
	       set_system_error(file, "flush", errno);
}

static bool append_temporary(struct atomic_file *file)
{
	int fd;

	if (open_in_place(file, &fd)) {
		off_t start_offset = begin_append(fd);
		int error = file_content_append(file->fd, fd, file->size, file->io_size);

		if (!error)
			error = apply_time_after_append(file, fd, file->size);
		end_append(file, fd, start_offset, error ? error : descriptor_flush_and_verify(fd));
	}
	descriptor_close_fd(fd);
	return !file->error;
}

static bool check_directory(struct atomic_file *file)
{
	return file_system_is_sink_directory(file->directory, file->subdirectory,
					     file->directory_fd) ||
	       SET_ERROR(file, "the directory of %s was removed or replaced", file->path);
}

static bool close_file(struct atomic_file *file)
{
	int fd = file->fd;

	file->fd = -1;
	return fd < 0 || close(fd) == 0 || errno == EINTR || set_system_error(file, "close", errno);
}

static bool rename_temporary(struct atomic_file *file)
{
	pthread_mutex_lock(&file->lock);
	bool is_own_file = is_own_temporary(file);
	int error = is_own_file ? file_system_rename(file->directory_fd, file->temporary.name,
						     file->name, get_rename_mode(file))
				: 0;

	if (is_own_file && !error)
		partial_file_release(&file->temporary);
	pthread_mutex_unlock(&file->lock);
	if (!is_own_file)
		return set_lost_temporary_error(file);
	if (error)
		return set_system_error(file, "rename the finished file to", error);
	file->created_status = file->should_preserve_mode ? (struct stat){} : file->open_status;
	return true;
}

bool atomic_file_commit(struct atomic_file *file)
{
	if (write_mode_is_in_place(file->write_mode))
		return true;
	if (file->is_comparing)
		return check_directory(file);
	if (!check_directory(file) || !check_temporary(file))
		return false;
	if (file->write_mode == WRITE_ATOMIC_APPEND)
		return append_temporary(file);
	mode_t permissions =
		file->should_preserve_mode ? ACCESSPERMS : file->source.metadata.permissions;

	if (!remove_mark(file) || !check_errno(file, "set the mode of",
					       partial_file_restrict_owner(file->fd, permissions)))
		return false;
	/* Without its lock, a file with a derived name would be stale. */
	int lock_fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
	/* NFS and FUSE may report a failed write only now, and the old file must then stay. */
	bool is_renamed = (lock_fd >= 0 || set_system_error(file, "close", errno)) &&
			  close_file(file) && rename_temporary(file);

	descriptor_close_fd(lock_fd);
	return is_renamed;
}

bool atomic_file_flush_directory(struct atomic_file *file)
{
	return file->write_mode == WRITE_DEVICE ||
	       check_errno(file, "flush the directory of", descriptor_flush(file->directory_fd));
}

static bool should_keep_temporary(const struct atomic_file *file)
{
	return file->source.is_continuable && !file->error &&
	       file->size >= PREFIX_MIN_SEGMENT_SIZE && file->write_mode != WRITE_ATOMIC_APPEND;
}

void atomic_file_close(struct atomic_file *file)
{
	if (file->is_inherited)
		return;
	pthread_mutex_lock(&file->lock);
	if (!should_keep_temporary(file) && is_own_temporary(file))
		unlinkat(file->directory_fd, file->temporary.name, 0);
	partial_file_release(&file->temporary);
	pthread_mutex_unlock(&file->lock);
	close_file(file);
	kept_data_release(&file->kept);
	file->is_comparing = file->is_marked = false;
	disk_guard_release(&file->disk_guard);
	descriptor_close_fd(file->directory_fd);
	file->directory_fd = -1;
}

void atomic_file_avoid_partial_name(struct atomic_file *file)
{
	pthread_mutex_lock(&file->lock);
	hide_temporary(file);
	file->is_partial_name_reserved = true;
	pthread_mutex_unlock(&file->lock);
}

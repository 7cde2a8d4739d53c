#include "endpoint/log_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "os/descriptor.h"
#include "pipe/message.h"

bool log_file_is_open(const struct log_file *log)
{
	return atomic_file_is_open(log->output) && log->output->write_mode == WRITE_APPEND;
}

static bool is_at_path(const struct log_file *log)
{
	struct stat status;

	return stat(log->output->path, &status) == 0 &&
	       file_system_is_same_file(&status, &log->identity);
}

static bool is_unlinked(const struct log_file *log)
{
	struct stat status;

	return log_file_is_open(log) && fstat(log->output->fd, &status) == 0 &&
	       status.st_nlink == 0;
}

/* Applies the rules for an existing file. Returns the mode to open it with, or latches an error. */
static enum write_mode resolve_write_mode(struct atomic_file *output, enum write_mode write_mode)
{
	struct stat status;

	if (output->error || write_mode == WRITE_APPEND || lstat(output->path, &status) < 0 ||
	    !S_ISREG(status.st_mode))
		return write_mode;
	/* The replacement would keep the old file's mode, and then could not be appended to. */
	if (write_mode == WRITE_REPLACE) {
		if (faccessat(AT_FDCWD, output->path, W_OK, AT_EACCESS) < 0)
			output->error =
				error_create_from_errno(errno, "cannot replace %s", output->path);
		return write_mode;
	}
	/* An empty file, as from mktemp(1), cannot hold the messages of an earlier attempt. */
	if (output->trust == PATH_FROM_USER && status.st_size == 0)
		return WRITE_APPEND;
	output->error = error_create(ERROR_REFUSED,
				     "%s already exists (--append adds to it, --force replaces it)",
				     output->path);
	return write_mode;
}

static void open_log(struct log_file *log, enum write_mode write_mode)
{
	struct atomic_file *output = log->output;

	/* A log that is created again after a rotation is as private as its predecessor. */
	if (S_ISREG(log->identity.st_mode))
		output->source.metadata.permissions &= log->identity.st_mode;
	write_mode = resolve_write_mode(output, write_mode);
	/* Created like an empty byte pipe, so that the same rules apply to name, owner and mode. */
	if (!output->error && write_mode != WRITE_APPEND) {
		if (atomic_file_open(output, write_mode) && atomic_file_apply_metadata(output))
			atomic_file_commit(output);
		atomic_file_close(output);
	}
	if (output->error || !atomic_file_open(output, WRITE_APPEND)) {
		atomic_file_close(output);
		return;
	}
	log->identity = output->open_status;
	log->was_opened = true;
}

static void close_log(struct log_file *log)
{
	struct atomic_file *output = log->output;
	struct error *earlier_error = output->error;

	if (!log_file_is_open(log))
		return;
	/* Other pipes' messages are in the file, so it is flushed even after a failed write. */
	output->error = nullptr;
	if (atomic_file_flush(output))
		atomic_file_flush_directory(output);
	atomic_file_close(output);
	log->has_flush_failed |= output->error != nullptr;
	error_keep_first(&output->error, earlier_error);
}

static bool is_missing_or_empty(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

void log_file_prepare(struct log_file *log, const struct write_plan *plan)
{
	struct atomic_file *output = log->output;
	bool is_appending = plan->write_mode == WRITE_APPEND;

	if (plan->should_close_first)
		close_log(log);
	if (plan->should_accept_rotation) {
		log->identity.st_nlink = 0;
		log->was_removed = false;
	}
	/* The sender has released the durable messages, so a new file would be incomplete. */
	if (plan->requires_content && !output->error && is_missing_or_empty(output->path))
		output->error = error_create(
			ERROR_REFUSED,
			"cannot continue %s: it is missing or empty, and earlier messages were "
			"delivered before the restart (with --append or --keep a log may be "
			"rotated)",
			output->path);
	if (plan->should_probe) {
		enum write_mode write_mode = resolve_write_mode(output, plan->write_mode);

		if (!output->error)
			atomic_file_open(output, write_mode);
		atomic_file_close(output);
	}
	if (!plan->should_open)
		return;
	/* While the file was closed, a rename could not be distinguished from a removal. */
	log->was_removed = is_appending &&
			   (log->was_removed || (log->identity.st_nlink > 0 && !is_at_path(log)));
	open_log(log, plan->write_mode);
	if (!is_appending && log_file_is_open(log)) {
		log->creator_uuid = output->source.uuid;
		log->has_creator = true;
	}
}

static void write_at_path(struct log_file *log, const struct byte_queue *data)
{
	if (!log->output->error && !is_at_path(log)) {
		log->was_removed |= is_unlinked(log);
		close_log(log);
		open_log(log, WRITE_APPEND);
	}
	if (!log->output->error)
		atomic_file_write(log->output, data);
}

static void check_removal(struct log_file *log, const struct write_plan *plan)
{
	struct atomic_file *output = log->output;
	bool is_open_file_unlinked = is_unlinked(log);

	log->was_removed |= is_open_file_unlinked;
	if (plan->is_removal_fatal && log->was_removed)
		output->error = error_create(ERROR_SYSTEM,
					     "%s was removed during the transfer (with --append or "
					     "--keep a log may be rotated)",
					     output->path);
	else if (plan->should_check_unlinked && is_open_file_unlinked)
		output->error = error_create(ERROR_SYSTEM,
					     "%s was removed before its last messages were flushed",
					     output->path);
}

void log_file_append(struct log_file *log, const struct write_plan *plan,
		     const struct byte_queue *data)
{
	if (data->size > 0) {
		write_at_path(log, data);
		/*
		 * Rotation removed the file during the write, and its copy may lack `data`.
		 * A duplicate is better than a loss.
		 */
		if (is_unlinked(log)) {
			log->was_removed = true;
			write_at_path(log, data);
		}
	}
	if (!log->output->error && (plan->should_check_unlinked || plan->is_removal_fatal))
		check_removal(log, plan);
	if (plan->should_close_last || log->output->error)
		close_log(log);
}

static bool ends_in_partial_message(FILE *file, off_t size, enum pipe_kind kind)
{
	if (kind != PIPE_FRAMED)
		return fseeko(file, size - 1, SEEK_SET) == 0 &&
		       getc(file) != message_get_terminator(kind);
	off_t offset = 0;
	uint32_t length;

	while (offset < size && fseeko(file, offset, SEEK_SET) == 0 &&
	       fread(&length, sizeof(length), 1, file) == 1)
		offset += (off_t)sizeof(length) + be32toh(length);
	return offset != size;
}

/* A file that cannot be read is assumed to be intact. */
static bool detect_partial_message(int fd, enum pipe_kind kind)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return false;
	int read_fd = descriptor_reopen(fd, O_RDONLY);

	if (read_fd < 0)
		return false;
	FILE *file = memory_check_allocation(fdopen(read_fd, "r"));

	/* Waits for any other receiver that is appending. Closing the file releases the lock. */
	TEMP_FAILURE_RETRY(fcntl(read_fd, F_OFD_SETLKW, &(struct flock){ .l_type = F_RDLCK }));
	bool is_partial = fstat(fd, &status) == 0 && status.st_size > 0 &&
			  ends_in_partial_message(file, status.st_size, kind);

	fclose(file);
	return is_partial;
}

bool log_file_repair_tail(struct atomic_file *output, enum pipe_kind kind)
{
	if (kind == PIPE_BYTES || output->error || !detect_partial_message(output->fd, kind))
		return false;
	if (kind == PIPE_FRAMED) {
		output->error = error_create(
			ERROR_REFUSED,
			"cannot continue %s: it ends in the middle of a --framed message",
			output->path);
		return false;
	}
	struct byte_queue data;

	byte_queue_init(&data);
	byte_queue_push_copy(&data, &(uint8_t){ message_get_terminator(kind) }, 1);
	bool is_repaired = atomic_file_write(output, &data);

	byte_queue_clear(&data);
	return is_repaired;
}

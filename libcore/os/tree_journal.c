#include "os/tree_journal.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_system.h"

constexpr uint64_t MAX_PATH_LENGTH = MIB;

/* The path follows it, and then the literal bytes, which precede the file's data in the archive. */
struct journal_record {
	uint64_t path_length;
	uint64_t literal_size;
	uint64_t file_offset, data_size;
};

struct journal_replay {
	struct input_stream stream;
	int journal_fd, root_fd;
	enum replay_mode mode;
	uint64_t journal_offset;
	struct journal_record remaining; /* of the current record */

	/* The file of the last record with data. */
	char *path;
	int parent_fd, file_fd;
};

/* A write error only shortens what can be continued. */
static void write_record(struct tree_journal *journal, struct journal_record record,
			 const char *path)
{
	record.path_length = strlen(path);
	fwrite(&record, sizeof(record), 1, journal->file);
	fputs(path, journal->file);
	fwrite(journal->input, 1, record.literal_size, journal->file);
	journal->input += record.literal_size + record.data_size;
	journal->input_size -= record.literal_size + record.data_size;
}

void tree_journal_begin_input(struct tree_journal *journal, const uint8_t *input, size_t size)
{
	journal->input = input;
	journal->input_size = journal->file ? size : 0;
}

void tree_journal_record_data(struct tree_journal *journal, struct iovec data, const char *path,
			      uint64_t file_offset)
{
	size_t offset = (uintptr_t)data.iov_base - (uintptr_t)journal->input;

	/* Data that the parser has copied elsewhere is recorded as literal bytes instead. */
	if (offset < journal->input_size && data.iov_len <= journal->input_size - offset)
		write_record(journal,
			     (struct journal_record){ .literal_size = offset,
						      .file_offset = file_offset,
						      .data_size = data.iov_len },
			     path);
}

void tree_journal_end_input(struct tree_journal *journal)
{
	if (journal->input_size > 0)
		write_record(journal,
			     (struct journal_record){ .literal_size = journal->input_size }, "");
	if (journal->file)
		fflush(journal->file);
}

static bool read_exactly(int fd, void *data, size_t size, uint64_t *offset)
{
	bool is_complete = descriptor_read_at(fd, data, size, *offset) == 0;

	*offset += size;
	return is_complete;
}

static void close_file(struct journal_replay *replay)
{
	if (replay->path && replay->mode == REPLAY_REMOVE_FILES)
		unlinkat(replay->parent_fd, basename(replay->path), 0);
	descriptor_close_fd(replay->file_fd);
	descriptor_close_fd(replay->parent_fd);
	free(replay->path);
}

static bool read_record(struct journal_replay *replay)
{
	struct journal_record *record = &replay->remaining;

	if (!read_exactly(replay->journal_fd, record, sizeof(*record), &replay->journal_offset) ||
	    record->path_length > MAX_PATH_LENGTH || (!record->literal_size && !record->data_size))
		return false;
	char *path = memory_allocate_zeroed(record->path_length + 1, 1);
	bool has_path = read_exactly(replay->journal_fd, path, record->path_length,
				     &replay->journal_offset);

	if (!has_path || !record->data_size || (replay->path && strcmp(path, replay->path) == 0)) {
		free(path);
		return has_path;
	}
	close_file(replay);
	replay->path = path;
	replay->parent_fd = file_system_open_parent_beneath(replay->root_fd, path);
	replay->file_fd = openat(replay->parent_fd, basename(path),
				 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	return true;
}

static size_t read_replay(struct input_stream *stream, struct iovec buffer, struct error **)
{
	struct journal_replay *replay = CONTAINER_OF(stream, struct journal_replay, stream);
	struct journal_record *record = &replay->remaining;

	if (!record->literal_size && !record->data_size && !read_record(replay))
		return 0;
	bool is_literal = record->literal_size > 0;
	uint64_t *remaining_size = is_literal ? &record->literal_size : &record->data_size;
	size_t size = MIN(buffer.iov_len, *remaining_size);

	*remaining_size -= size;
	return read_exactly(is_literal ? replay->journal_fd : replay->file_fd, buffer.iov_base,
			    size, is_literal ? &replay->journal_offset : &record->file_offset)
		       ? size
		       : 0;
}

static void destroy_replay(struct input_stream *stream)
{
	struct journal_replay *replay = CONTAINER_OF(stream, struct journal_replay, stream);

	close_file(replay);
	descriptor_close_fd(replay->journal_fd);
	descriptor_close_fd(replay->root_fd);
	free(replay);
}

struct input_stream *tree_journal_open_replay(int journal_fd, int root_fd, enum replay_mode mode)
{
	struct journal_replay *replay = NEW(struct journal_replay);

	*replay = (struct journal_replay){ .stream = { read_replay, destroy_replay },
					   .journal_fd = fcntl(journal_fd, F_DUPFD_CLOEXEC, 0),
					   .root_fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0),
					   .mode = mode,
					   .parent_fd = -1,
					   .file_fd = -1 };
	return &replay->stream;
}

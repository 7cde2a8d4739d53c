#include "dump/extractor.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "os/atomic_directory.h"
#include "os/atomic_file.h"
#include "os/descriptor.h"

struct extractor {
	struct extractor_config config;
	json_t *name_counts; /* the number of pipes with each name */
	json_t *uuid_counts; /* a capture at a relay shows a pipe once for each hop */
	bool has_failed;
};

struct extraction {
	struct atomic_file file;
	struct range_set written_ranges; /* omits data captured before the name or `base_offset` */
	uint64_t base_offset;            /* the pipe offset of the file's first byte */
	bool has_base_offset;      /* false while a late capture is inside its first message */
	uint64_t complete_size;    /* of the file, to the last complete message before a gap */
	bool has_end;              /* from the sender; `has_ended` is also set after an abort */
	uint64_t expected_size;    /* valid with `has_end` */
	uint64_t last_message_end; /* the highest pipe offset at which a message ends */

	/* A best-effort pipe is written in order of arrival. */
	uint64_t file_size;
	uint64_t next_offset;
	uint64_t received_bytes; /* whether written or not */
};

struct extractor *extractor_create(const struct extractor_config *config)
{
	struct extractor *extractor = NEW(struct extractor);

	extractor->config = *config;
	extractor->name_counts = json_create_object();
	extractor->uuid_counts = json_create_object();
	return extractor;
}

bool extractor_destroy(struct extractor *extractor)
{
	bool is_success = !extractor->has_failed;

	json_decref(extractor->name_counts);
	json_decref(extractor->uuid_counts);
	free(extractor);
	return is_success;
}

/* Consumes `error`. */
static void report_error(struct extractor *extractor, const struct flow *flow, struct error *error)
{
	log_error(extractor->config.log, "%s: %s", flow_format_name(flow).text, error->message);
	extractor->has_failed = true;
	free(error);
}

/* Increments the counter `key`, and returns its new value. */
static uint64_t increment_count(json_t *counts, const char *key)
{
	uint64_t count = (uint64_t)json_integer_value(json_object_get(counts, key)) + 1;

	json_set_member(counts, key, json_from_count(count));
	return count;
}

/* Returns NAME for the first pipe of that name, then NAME.2 and so on; for free(). */
static char *make_unique_name(json_t *name_counts, const struct flow *flow)
{
	char *base_name = text_format("%s%s", flow->name, flow->is_reverse ? ".back" : "");
	char *name = text_copy(base_name);

	for (uint64_t count; (count = increment_count(name_counts, base_name)) > 1;) {
		free(name);
		name = text_format("%s.%" PRIu64, base_name, count);
		if (increment_count(name_counts, name) == 1)
			break;
	}
	free(base_name);
	return name;
}

static void destroy_extraction(struct extractor *extractor, struct flow *flow)
{
	struct atomic_file *file = &flow->extraction->file;

	atomic_file_close(file);
	if (file->error)
		report_error(extractor, flow, error_copy(file->error));
	atomic_file_clear(file);
	range_set_clear(&flow->extraction->written_ranges, flow->range_budget);
	free(flow->extraction);
	flow->extraction = nullptr;
}

static bool open_file(struct extractor *extractor, struct flow *flow)
{
	const struct extractor_config *config = &extractor->config;
	struct atomic_file *file = &flow->extraction->file;
	char *name = make_unique_name(extractor->name_counts, flow);
	char *real_directory = file_system_resolve_path(config->directory);
	char *real_path = text_format("%s/%s", real_directory, name);

	atomic_file_init(file, config->directory, nullptr, name, real_path, PATH_FROM_PEER);
	free(real_path);
	free(real_directory);
	free(file->path);
	file->path = text_format("%s/%s", config->display_directory, name);
	file->source.metadata = flow->file_metadata;
	free(name);
	/* An archive's chunks may arrive in any order, so it is extracted once it is complete. */
	if (flow->is_directory) {
		file->fd = file_system_open_anonymous_file();
		if (file->fd < 0)
			file->error = error_create_from_errno(
				errno, "cannot spool in %s", file_system_get_temporary_directory());
		return !file->error;
	}
	/* A later pipe may be named NAME.partial. */
	atomic_file_avoid_partial_name(file);
	return atomic_file_open(file, config->can_overwrite ? WRITE_REPLACE : WRITE_CREATE);
}

static bool has_start(const struct flow *flow)
{
	return flow->has_info && flow->start_offset == 0;
}

/* Returns true once for each direction of a pipe, and never for control pipes (nil UUID). */
static bool claim_uuid(json_t *uuid_counts, const struct flow *flow)
{
	char *key = text_format("%s %d", id_format(&flow->uuid).text, flow->is_reverse);
	bool is_first = !id_is_nil(&flow->uuid) && increment_count(uuid_counts, key) == 1;

	free(key);
	return is_first;
}

/* Returns nullptr before the pipe's name is known, and if the flow is finished or not extracted. */
static struct extraction *ensure_extraction(struct extractor *extractor, struct flow *flow)
{
	if (flow->is_extraction_attempted || !flow->has_info)
		return flow->extraction;
	flow->is_extraction_attempted = true;
	if (!claim_uuid(extractor->uuid_counts, flow))
		return nullptr;

	struct error *error = name_validate(flow->name ? flow->name : "");

	if (!error && flow->unsupported_attribute != 0)
		error = error_create(ERROR_REFUSED,
				     "unsupported critical attribute %u (upgrade vpipe-dump)",
				     flow->unsupported_attribute);
	if (error) {
		report_error(extractor, flow, error);
		return nullptr;
	}
	flow->extraction = NEW(struct extraction);
	flow->extraction->has_base_offset = flow->kind == PIPE_BYTES || has_start(flow);
	if (!open_file(extractor, flow))
		destroy_extraction(extractor, flow);
	return flow->extraction;
}

static void set_write_error(struct atomic_file *file, int error)
{
	if (error && !file->error)
		file->error = error_create_from_errno(error, "cannot write %s", file->path);
}

static void write_chunk(struct atomic_file *file, uint64_t offset, const struct chunk *chunk)
{
	struct byte_queue queue;

	byte_queue_init(&queue);
	byte_queue_push_slice(&queue, slice_share(&chunk->slice, 0, chunk->slice.size));
	set_write_error(file, offset > INT64_MAX / 2
				      ? EFBIG
				      : descriptor_write_at(file->fd, &queue, (off_t)offset));
	byte_queue_clear(&queue);
}

static void write_at_offset(struct extraction *extraction, const struct flow *flow, uint64_t offset,
			    const struct chunk *chunk)
{
	uint64_t end = offset + chunk_get_size(chunk);

	if (!extraction->has_base_offset && chunk_starts_message(chunk)) {
		extraction->has_base_offset = true;
		extraction->base_offset = offset;
	}
	if (!extraction->has_base_offset || offset < extraction->base_offset)
		return;
	/* A hole is left unwritten; the commit sets the size of the file. */
	if (chunk->type != CHUNK_HOLE)
		write_chunk(&extraction->file, offset - extraction->base_offset, chunk);
	range_set_add_range(&extraction->written_ranges, (struct byte_range){ offset, end },
			    flow->range_budget);

	uint64_t base = extraction->base_offset;
	uint64_t contiguous_end = range_set_get_contiguous_end(&extraction->written_ranges, base);

	if (chunk_ends_message(chunk) && end <= contiguous_end)
		extraction->complete_size = MAX(extraction->complete_size, end - base);
	if (chunk_ends_message(chunk))
		extraction->last_message_end = MAX(extraction->last_message_end, end);
	if (extraction->last_message_end > base && extraction->last_message_end <= contiguous_end)
		extraction->complete_size = extraction->last_message_end - base;
}

/* Appends to a best-effort pipe. The next message overwrites an incomplete one. */
static void append_chunk(struct extraction *extraction, uint64_t offset, const struct chunk *chunk)
{
	bool is_continuation = extraction->file_size > extraction->complete_size &&
			       offset == extraction->next_offset;

	if (offset < extraction->next_offset)
		return;
	extraction->next_offset = offset + chunk->slice.size;
	extraction->received_bytes += chunk->slice.size;
	if (chunk->type == CHUNK_GAP || chunk_starts_message(chunk) || !is_continuation)
		extraction->file_size = extraction->complete_size;
	if (chunk->type == CHUNK_GAP || (!chunk_starts_message(chunk) && !is_continuation))
		return;
	write_chunk(&extraction->file, extraction->file_size, chunk);
	extraction->file_size += chunk->slice.size;
	if (chunk_ends_message(chunk))
		extraction->complete_size = extraction->file_size;
}

static void commit_file(struct extraction *extraction)
{
	struct atomic_file *file = &extraction->file;

	file->size = extraction->complete_size;
	set_write_error(file, ftruncate(file->fd, (off_t)file->size) == 0 ? 0 : errno);
	if (!file->error && atomic_file_apply_metadata(file) && atomic_file_flush(file) &&
	    atomic_file_commit(file))
		atomic_file_flush_directory(file);
}

static void commit_directory(const struct extractor *extractor, struct extraction *extraction)
{
	struct atomic_file *file = &extraction->file;

	set_write_error(file, ftruncate(file->fd, (off_t)extraction->expected_size) == 0 &&
					      lseek(file->fd, 0, SEEK_SET) == 0
				      ? 0
				      : errno);
	if (file->error)
		return;
	struct atomic_directory *tree = atomic_directory_create(&(struct atomic_directory_config){
		.directory = file->directory,
		.name = file->name,
		.path = file->path,
		.path_hash = file->path_hash,
		.trust = PATH_FROM_PEER,
		.can_replace = extractor->config.can_overwrite });

	file->error = atomic_directory_open(tree);
	if (!file->error)
		file->error = atomic_directory_extract(tree, &(struct seek){}, file->fd);
	if (!file->error)
		file->error = atomic_directory_commit(tree);
	error_keep_first(&file->error, atomic_directory_close(tree, PARTIAL_TREE_REMOVE));
}

static bool is_complete(const struct extraction *extraction, const struct flow *flow)
{
	uint64_t size = flow->is_best_effort
				? extraction->received_bytes
				: range_set_get_contiguous_end(&extraction->written_ranges, 0);

	return extraction->has_end && !flow->has_skipped && size == extraction->expected_size &&
	       size == flow->position.bytes;
}

static void commit_if_complete(struct extractor *extractor, struct flow *flow)
{
	struct extraction *extraction = flow->extraction;

	if (!extraction->file.error && !is_complete(extraction, flow))
		return;
	if (!flow->is_best_effort)
		extraction->complete_size = flow->position.bytes;
	if (flow->is_directory)
		commit_directory(extractor, extraction);
	else
		commit_file(extraction);
	destroy_extraction(extractor, flow);
}

void extractor_end_flow(struct extractor *extractor, struct flow *flow, uint64_t size)
{
	struct extraction *extraction = ensure_extraction(extractor, flow);

	if (!extraction)
		return;
	extraction->has_end = true;
	extraction->expected_size = size;
	commit_if_complete(extractor, flow);
}

void extractor_write_chunk(struct extractor *extractor, struct flow *flow, struct extent position,
			   const struct chunk *chunk)
{
	struct extraction *extraction = ensure_extraction(extractor, flow);

	if (!extraction)
		return;
	if (flow->is_best_effort)
		append_chunk(extraction, position.bytes, chunk);
	else
		write_at_offset(extraction, flow, position.bytes, chunk);
	commit_if_complete(extractor, flow);
}

void extractor_report_missing(struct extractor *extractor, const char *description)
{
	log_error(extractor->config.log, "not extracted: %s", description);
	extractor->has_failed = true;
}

/* Returns the error "`outcome`: CAUSE" for a flow that is incomplete. */
static struct error *create_incomplete_error(const struct flow *flow, const char *outcome)
{
	if (!has_start(flow))
		return error_create(ERROR_INVALID, "%s: the capture lacks the start of the pipe",
				    outcome);
	if (flow->has_skipped)
		return error_create(ERROR_INVALID,
				    "%s: the pipe continues an earlier transfer, and lacks the "
				    "part that the receiver had kept",
				    outcome);
	if (flow_get_missing_bytes(flow) > 0)
		return error_create(ERROR_INVALID, "%s: the capture lacks %" PRIu64 " bytes",
				    outcome, flow_get_missing_bytes(flow));
	if (flow->reason)
		return error_create(ERROR_REMOTE, "%s: the pipe failed (%s)", outcome,
				    flow->reason);
	return error_create(ERROR_INVALID, "%s: %s", outcome,
			    flow->extraction->has_end ? "the data arrived out of order"
						      : "the capture lacks the end of the pipe");
}

void extractor_detach_flow(struct extractor *extractor, struct flow *flow)
{
	bool has_data = flow->position.bytes > 0;
	struct extraction *extraction = has_data || flow_get_result(flow) != FLOW_RESULT_DECLINED
						? ensure_extraction(extractor, flow)
						: flow->extraction;

	if (!extraction && (flow->has_info || !has_data))
		return;

	bool has_complete_messages =
		extraction && flow->kind != PIPE_BYTES && extraction->complete_size > 0;
	const char *outcome = has_complete_messages ? "extracted in part" : "not extracted";

	report_error(extractor, flow, create_incomplete_error(flow, outcome));
	if (has_complete_messages)
		commit_file(extraction);
	if (extraction)
		destroy_extraction(extractor, flow);
}

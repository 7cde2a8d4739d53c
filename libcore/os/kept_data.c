#include "os/kept_data.h"

#include <fcntl.h>
#include <unistd.h>

#include "os/block_device.h"
#include "os/descriptor.h"

struct kept_data kept_data_claim_partial(struct final_name final)
{
	struct partial_file partial = partial_file_claim(final, PARTIAL_FILE);

	if (!partial.name)
		return (struct kept_data){};
	return (struct kept_data){ .kind = KEPT_PARTIAL,
				   .fd = partial.fd,
				   .status = partial.status,
				   .size = (uint64_t)partial.status.st_size,
				   .partial = partial };
}

/* `type` is S_IFBLK or S_IFREG. `size` applies only to the latter. */
static bool is_possible_result(const struct stat *status, mode_t type, uint64_t size)
{
	return (status->st_mode & S_IFMT) == type &&
	       (type == S_IFBLK ||
		(status->st_uid == geteuid() && (uint64_t)status->st_size == size));
}

static struct kept_data open_final(struct final_name final, mode_t type, uint64_t size)
{
	struct kept_data kept = { .kind = KEPT_FINAL, .size = size };

	if (fstatat(final.directory_fd, final.name, &kept.status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !is_possible_result(&kept.status, type, size))
		return (struct kept_data){};
	kept.fd = openat(final.directory_fd, final.name,
			 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (kept.fd >= 0 && fstat(kept.fd, &kept.status) == 0 &&
	    is_possible_result(&kept.status, type, size))
		return kept;
	descriptor_close_fd(kept.fd);
	return (struct kept_data){};
}

struct kept_data kept_data_open_device(struct final_name final)
{
	struct kept_data kept = open_final(final, S_IFBLK, 0);

	if (kept.kind == KEPT_FINAL)
		kept.size = block_device_get_state(kept.fd).size;
	return kept;
}

struct kept_data kept_data_open_file(struct final_name final, uint64_t source_size)
{
	return open_final(final, S_IFREG, source_size);
}

void kept_data_release(struct kept_data *kept)
{
	if (kept->kind == KEPT_FINAL)
		close(kept->fd);
	partial_file_release(&kept->partial);
	*kept = (struct kept_data){};
}

void kept_data_discard(struct kept_data *kept)
{
	if (kept->kind == KEPT_PARTIAL && partial_file_has_name(&kept->partial))
		partial_file_remove(&kept->partial);
	kept_data_release(kept);
}

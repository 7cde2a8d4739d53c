/* Checksums: CRC32C (Castagnoli), as in iSCSI and ext4, and the CRC-64 of xz. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns `checksum` extended over `data`. The checksum of no bytes is 0. */
uint32_t checksum_update(uint32_t checksum, const uint8_t *data, size_t size);

/* The same with CRC-64, for a whole stream. */
uint64_t checksum_update64(uint64_t checksum, const uint8_t *data, size_t size);

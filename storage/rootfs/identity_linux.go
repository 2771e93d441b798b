package rootfs

import (
	"time"

	"golang.org/x/sys/unix"
)

func readIdentity(path string) identity {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return identity{}
	}
	return identity{inode: stat.Ino, birthTime: time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()}
}

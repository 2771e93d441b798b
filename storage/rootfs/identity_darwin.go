package rootfs

import "golang.org/x/sys/unix"

func readIdentity(path string) identity {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return identity{}
	}
	return identity{inode: stat.Ino, birthTime: stat.Btim.Nano()}
}

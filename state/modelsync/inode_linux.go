package modelsync

import "golang.org/x/sys/unix"

func readInode(path string) inode {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_CTIME|unix.STATX_BTIME, &stat) != nil {
		return inode{}
	}
	node := inode{number: stat.Ino, changeTime: toNanoseconds(stat.Ctime)}
	if stat.Mask&unix.STATX_BTIME != 0 {
		node.birthTime = toNanoseconds(stat.Btime)
	}
	return node
}

func toNanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

package modelsync

import "golang.org/x/sys/unix"

func readInode(path string) inode {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return inode{}
	}
	return inode{number: stat.Ino, birthTime: stat.Btim.Nano(), changeTime: stat.Ctim.Nano()}
}

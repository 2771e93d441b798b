// Package agentconf reads and writes agent.conf, the file that tells a model's agent
// where to log in and with which password. Package modeloperator writes it, and the
// agent reads it when it starts:
//
//	conf, err := agentconf.Read(os.Getenv(agentconf.PathVariable))
//	if err != nil {
//		log.Fatal(err)
//	}
//	// Log in with conf.Password().Reveal(), and trust conf.CACert.
//	fmt.Println("logging in to", conf.APIAddresses[0], "as", conf.Tag)
//
// The first line is "# format 2.0", and the rest is YAML. Its keys are the names of
// the fields of [Config] in lower case, except for upgradedToVersion.
//
// Empty values, and keys that the package does not know, survive a read and a write.
// Comments do not, and a known key that is null counts as absent. CRLF and a
// byte-order mark are read.
//
// A bad file is a NotValid error that names the cause: a size over 512 KiB, a YAML
// alias, a missing field, or a bad tag or address. One of another format is
// NotSupported. No error, and no printed Config, shows a password or the value of an
// unknown key.
package agentconf

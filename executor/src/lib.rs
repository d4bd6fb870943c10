//! previewexec as a library: preview a command, check its effects, then apply or escalate.
#![forbid(unsafe_code)]

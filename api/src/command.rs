//! The words of an `fprocess`.

/// OpenFaaS's watchdogs only split at spaces, so their images have commands such as `tr -d \n` and
/// `echo it's #1`, which a shell would read otherwise. So a shell's rules hold only for a command in
/// which a quote opens a word or follows `=`. `None` if such a command leaves something open.
pub fn split(command: &str) -> Option<Vec<String>> {
    let is_quoted = command.split([' ', '\t', '\n', '=']).any(|part| part.starts_with(['\'', '"']));
    if is_quoted {
        shlex::split(command)
    } else {
        Some(command.split_ascii_whitespace().map(str::to_owned).collect())
    }
}

/// The command that [`split`] takes apart into these words.
pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_written_for_openfaas_keeps_its_meaning() {
        for command in [r"tr -d \n", r"grep -P \d+\", "echo it's #1", r#"jq .["a"]"#] {
            assert_eq!(split(command).unwrap(), command.split(' ').collect::<Vec<_>>());
        }
    }

    #[test]
    fn quotes_group_words() {
        assert_eq!(split("sh -c 'a  b'").unwrap(), ["sh", "-c", "a  b"]);
        assert_eq!(split(r#"app --name="a b""#).unwrap(), ["app", "--name=a b"]);
        assert_eq!(split("sh -c 'a"), None);
    }

    #[test]
    fn joined_words_come_apart_as_they_were() {
        let words = ["/my^folder/it's", r"a\b c", "", "#"];
        assert_eq!(split(&join(words)).unwrap(), words);
    }
}

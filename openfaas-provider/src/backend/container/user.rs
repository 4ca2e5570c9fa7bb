//! An image's `USER`, looked up in the image's own files.

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

impl User {
    /// `written` is empty, `USER` or `USER:GROUP`, each a name or a number.
    pub fn resolve(written: &str, passwd: &str, groups: &str) -> Result<Self, String> {
        let (user, group) = written.split_once(':').unwrap_or((written, ""));
        let user = if user.is_empty() { "0" } else { user };
        let missing = |kind, name: &str, file| {
            format!("the image's {kind} {name:?} is not in its {file}: add it, or write a number in USER")
        };
        let account = rows(passwd).find(|row| row[0] == user || row[2] == user);
        let account = account.as_deref();
        let uid = id(user).or_else(|| id(account?[2]));
        let uid =
            uid.or((user == "root").then_some(0)).ok_or_else(|| missing("user", user, "/etc/passwd"))?;
        let gid = match group {
            "" => account.and_then(|row| id(row[3])).unwrap_or(0),
            _ => id(group)
                .or_else(|| id(rows(groups).find(|row| row[0] == group)?[2]))
                .ok_or_else(|| missing("group", group, "/etc/group"))?,
        };
        // A group that is named stands alone.
        let name = account.filter(|_| group.is_empty()).map(|row| row[0]);
        let joined = rows(groups).filter(|row| row[3].split(',').any(|member| Some(member) == name));
        let mut groups: Vec<_> = joined.filter_map(|row| id(row[2])).filter(|it| *it != gid).collect();
        groups.insert(0, gid);
        let home = account.and_then(|row| row.get(5)).filter(|home| !home.is_empty()).unwrap_or(&"/");
        Ok(Self { uid, gid, groups, home: (*home).to_owned() })
    }
}

fn rows(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect::<Vec<_>>()).filter(|row| row.len() >= 4)
}

/// The kernel reads the largest number as "stay root", and runtimes differ above half of it.
fn id(text: &str) -> Option<u32> {
    text.parse::<i32>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_read_as_docker_reads_them() {
        let (passwd, groups) =
            ("root:x:0:0::/root:\nbroken\napp:x:100:101::/home/app:", "app:x:101:\nwww:x:33:a,app");
        let resolve = |written| User::resolve(written, passwd, groups).map(|it| (it.uid, it.groups, it.home));
        assert_eq!(resolve(""), Ok((0, vec![0], "/root".into())));
        assert_eq!(resolve("app"), Ok((100, vec![101, 33], "/home/app".into())));
        assert_eq!(resolve("100:www"), Ok((100, vec![33], "/home/app".into())));
        assert_eq!(resolve("7"), Ok((7, vec![0], "/".into())));
        for wrong in ["nobody", "app:staff", "4294967295", "-1"] {
            assert!(resolve(wrong).is_err(), "{wrong}");
        }
    }
}

//! Finding images by name or by deployment, and recording both.

use std::fs;
use std::path::Path;

use jiff::Timestamp;

use super::index::{Holder, Index, Named, Owner, Pin, Record};
use super::{Cache, Lease, replace};
use crate::digest::Digest;
use crate::error::{At, Result};
use crate::image::Image;
use crate::name::Name;

impl Cache<'_> {
    /// Records an image whose layers may be yet to come.
    pub fn reserve(&self, config: &[u8], diff_ids: &[Digest]) -> Result<Lease> {
        let (id, (mut index, _lock)) = (Digest::of(config), self.index()?);
        let (folder, file) = (self.image_folder(id), self.config_file(id));
        if !file.exists() {
            fs::create_dir_all(&folder).at(&folder)?;
            replace(&file, config)?;
        }
        let record = Record { layers: diff_ids.to_vec(), complete: false, used: Timestamp::now() };
        index.images.entry(id).or_insert(record);
        self.save(&index)?;
        self.lease(id)
    }

    /// For an image that is whole, and leased. Returns whether the name has changed its meaning.
    pub fn set_name(&self, name: &Name, named: Named) -> Result<bool> {
        let (mut index, _lock) = self.index()?;
        index.images.entry(named.image).and_modify(|record| record.complete = true);
        index.touch(named.image);
        let before = index.names.insert(name.to_string(), named);
        self.save(&index)?;
        Ok(before.is_none_or(|before| before.image != named.image))
    }

    /// A digest finds its image under any tag of the same repository.
    pub fn named(&self, name: &Name) -> Result<Option<(Named, Image)>> {
        let (index, _lock) = self.index()?;
        let by_digest = || {
            let tags = format!("{}/{}:", name.registry(), name.repository());
            let mut same =
                index.names.iter().filter(|(_, named)| name.digest.is_some() && named.digest == name.digest);
            same.find(|(other, _)| other.starts_with(&tags)).map(|(_, named)| named)
        };
        let Some(&named) = index.names.get(&name.to_string()).or_else(by_digest) else { return Ok(None) };
        Ok(self.open(&index, named.image)?.map(|image| (named, image)))
    }

    pub fn pinned(&self, holder: &Holder, name: &Name) -> Result<Option<Image>> {
        let (owner, name, (index, _lock)) = (Owner::at(&holder.owner), name.to_string(), self.index()?);
        let pin = index.pins.iter().find(|pin| is_of(pin, &owner, holder) && pin.name == name);
        pin.map_or(Ok(None), |pin| self.open(&index, pin.image))
    }

    /// Notes a use of the image, and pins it for `holder`.
    pub fn touch(&self, image: &Image, name: &Name, holder: Option<&Holder>) -> Result<()> {
        let (mut index, _lock) = self.index()?;
        index.touch(*image.id());
        if let Some(holder) = holder {
            let owner = Owner::at(&holder.owner);
            index.pins.retain(|pin| !is_of(pin, &owner, holder));
            index.pins.push(Pin {
                owner,
                function: holder.function.clone(),
                revision: holder.revision,
                name: name.to_string(),
                image: *image.id(),
                made: Timestamp::now(),
            });
        }
        self.save(&index)
    }

    /// `keep` knows nothing of revisions that were pinned after it was `asked`.
    pub fn unpin(&self, owner: &Path, asked: Timestamp, keep: &dyn Fn(&str, u64) -> bool) -> Result<()> {
        let (owner, (mut index, lock)) = (Owner::at(owner), self.index()?);
        let is_over = |pin: &mut Pin| {
            pin.owner.folder == owner.folder && pin.made <= asked && !keep(&pin.function, pin.revision)
        };
        let released: Vec<_> = index.pins.extract_if(.., is_over).collect();
        if !released.is_empty() {
            released.iter().for_each(|pin| index.touch(pin.image));
            self.save(&index)?;
        }
        drop(lock);
        self.tidy();
        Ok(())
    }

    /// Needs the cache's lock. An image that has lost a layer counts as absent, so that it is fetched again.
    fn open(&self, index: &Index, id: Digest) -> Result<Option<Image>> {
        let is_whole = |record: &Record| record.layers.iter().all(|layer| self.layer_folder(*layer).exists());
        if !index.images.get(&id).is_some_and(is_whole) || !self.config_file(id).exists() {
            return Ok(None);
        }
        Image::open(self, self.lease(id)?).map(Some)
    }
}

fn is_of(pin: &Pin, owner: &Owner, holder: &Holder) -> bool {
    pin.revision == holder.revision && pin.function == holder.function && pin.owner == *owner
}

mod applying;
mod random;
mod removing;
mod world;
